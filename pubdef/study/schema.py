"""The keys of a whole study, and the questions that the plan asks of them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.ablations import Ablations, Queries
from pubdef.study.added_attacks import attack_through, attacks_on_abstention
from pubdef.study.defenses import (
    Defense,
    Pool,
    Pretrained,
    PubDef,
    Strategy,
    Trained,
    Training,
    with_training,
)
from pubdef.study.groups import GROUPS, Group
from pubdef.study.leaks import Leaks
from pubdef.study.lineage import public_starts, same_weights, starts
from pubdef.study.sources import EnsembleSource, LeakedSource, Source
from pubdef_core.attacks.methods import PAPER_ATTACKS
from pubdef_core.attacks.settings import AttackSpec, check_budget
from pubdef_core.defenses.settings import Copies
from pubdef_core.errors import suggest
from pubdef_core.settings import Count, Name, NonNegative, Positive, Precision, Section, Text, Whole
from pubdef_core.threats import THREATS, Norm, ThreatModel
from pubdef_core.validation import KeyProblem, validate


class TrainingAttacks(Section):
    """How the attacks that defenses train on are made."""

    steps: Count = 10
    """Of each attack."""
    step_size: Positive | None = None
    """By default 2.5·ε / `steps`."""
    copies: Copies = 4
    """Attacked copies of each image."""
    augment: bool = True
    """Crop and flip each copy before it is attacked."""


class Game(Section):
    """The simple game (§4.1). It may be typed as just its list of strategies."""

    strategies: Annotated[list[Strategy], Field(min_length=1)]
    """Each is `source` or `source/attack`."""
    defender: PubDef
    """How each strategy's defender is trained."""


class Study(Section):
    title: Text | None = None
    """Heads the report."""
    notes: list[Text] | None = None
    """Warnings of your own, which the verdict repeats."""
    doubts: list[Text] | None = None
    """What the study lacks, such as a source that could not be had. With any, no model passes a gate."""
    show_images: bool | None = None
    """Put test images into the report. By default only those of a public data set."""
    paper: Literal["cifar10", "cifar100", "imagenet", "mnist", "gtsrb"] | None = None
    """The data set whose published figures the report sets beside ours."""
    seed: Whole = 0
    """Decides every random choice, except which images are in which split."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU where there is one."""
    precision: Precision = "auto"
    """Of attacks and training. `auto` is bfloat16 where the hardware has it. Scoring is in float32."""
    data: DataSpec
    """The images."""
    norm: Norm = "linf"
    """In which `epsilon` is measured."""
    epsilon: NonNegative = 8 / 255
    """The attacker's budget, for pixels in [0, 1]. `norm: l2` has no default."""
    sweep: Annotated[list[NonNegative], Field(max_length=50)] | None = None
    """More budgets to score the defenses at. The headline stays at `epsilon`."""
    sources: Annotated[dict[Name, Source], Field(min_length=1)]
    """The attacker's models, by name."""
    attacks: Annotated[list[AttackSpec], Field(min_length=1)] = Field(
        default_factory=lambda: [AttackSpec.model_validate(name) for name in PAPER_ATTACKS]
    )
    """Each runs from every source. By default, the PubDef paper's eleven."""
    imported: dict[Name, Path] | None = None
    """Adversarial images made elsewhere: for each name, a folder or an `.npy` file."""
    search: Literal["all", "race"] = "all"
    """`race` takes the cells by their `stage`, and stops those that are far from the worst case early."""
    escalate: bool | None = None
    """Also attack from ensembles of the sources, and lengthen the leading attacks while they gain."""
    steps: Count = 20
    """Of every attack on test images that does not set its own."""
    step_size: Positive | None = None
    """By default 2.5·ε / `steps`."""
    white_box: bool | Literal["autoattack"] = True
    """Also attack each defense itself, by PGD or by `autoattack`. It shows whether gradients are masked."""
    repeats: dict[Name, Annotated[Count, Field(le=100)]] | None = None
    """For a defense, how many seeds to train it from. The tables give their mean and deviation."""
    twins: list[Name] | None = None
    """Defenses to train again as an attacker would, and to attack from that twin."""
    training: Training = Training()
    """Training keys for every defense."""
    training_attacks: TrainingAttacks = TrainingAttacks()
    """How the attacks that defenses train on are made."""
    validation_images: Count = 1000
    """The most that a choice between models or epochs looks at."""
    shard_size: Positive = 2e10
    """Gradient passes times values in an image, above which an attack is cut into several jobs."""
    defenses: Annotated[dict[Name, Defense], Field(min_length=1)]
    """The models to score, by name."""
    game: Game | None = None
    """The PubDef paper's simple game."""
    ablations: Ablations = Ablations()
    """The size of that paper's ablations."""
    queries: Queries = Queries()
    """Attacks that ask the defense itself."""
    leaks: Leaks | None = None
    """The experiments of Zhou et al."""

    @model_validator(mode="before")
    @classmethod
    def _apply_training(cls, values: Any) -> Any:
        """Lay `training` under each defense and leave it empty, so a stored study reads back the same."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        if values.get("norm") == "l2" and "epsilon" not in values:
            problem = "give the ℓ2 radius. It is usually 0.5 for 32×32 images, and 3 for 224."
            raise KeyProblem("epsilon", problem)
        training = values.pop("training", None) or {}
        try:
            validate(Training, training)
        except KeyProblem as error:
            raise KeyProblem(f"training.{error.key}".strip("."), error.problem) from None
        if isinstance(values.get("defenses"), dict):
            defenses = values["defenses"].items()
            values["defenses"] = {name: with_training(entry, training) for name, entry in defenses}
        game = values.get("game")
        if isinstance(game, list):
            game = {"strategies": game}
        if isinstance(game, dict) and isinstance(game.get("defender", {}), dict):
            defender = {"method": "pubdef"} | game.get("defender", {})
            values["game"] = game | {"defender": with_training(defender, training)}
        return values

    @model_validator(mode="after")
    def _add_repeats(self) -> Self:
        """Add each repeat as the same entry under another name, since a defense's name seeds it."""
        for name in self.repeats or ():
            self.require("defenses", name, "repeats")
            entry = self.defenses[name]
            if not isinstance(entry, Trained) and not (isinstance(entry, Pool) and entry.member):
                raise KeyProblem("repeats", f"'{name}' is not trained here, so it has no seed.")
            for repeat in self.repeats_of(name):
                if self.defenses.setdefault(repeat, entry) != entry:
                    raise KeyProblem("repeats", f"'{repeat}' is the name of another defense. Rename that.")
        return self

    def repeats_of(self, name: str) -> list[str]:
        """Name a defense and its repeats."""
        count = (self.repeats or {}).get(name, 1)
        return [name, *(f"{name}-seed-{number}" for number in range(1, count))]

    @model_validator(mode="after")
    def _add_starting_weights(self) -> Self:
        """Add as sources the public weights that defenses start from, since their attacks transfer."""
        for name in self.defenses:
            for start in public_starts(self.defenses, name):
                if any(same_weights(source, start) for source in self.sources.values()):
                    continue
                source = f"{name}-start"
                while source in self.sources:
                    source += "-too"
                self.sources[source] = start
        return self

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        sections = {
            "sources": [*self.sources, *(self.imported or ())],
            "defenses": list(self.defenses),
            "attacks": [attack.name for attack in self.attacks],
        }
        for key, names in sections.items():
            folded = [name.casefold() for name in names]  # Some file systems ignore letter case.
            twice = [name for name in folded if folded.count(name) > 1]
            if twice:
                raise KeyProblem(key, f"'{twice[0]}' is named twice. Give each entry a name of its own.")
        return self

    @model_validator(mode="after")
    def _budgets_fit_the_norm(self) -> Self:
        check_budget(self.threat, self.step_size)
        check_budget(self.threat, self.training_attacks.step_size, "training_attacks")
        for number, epsilon in enumerate(self.sweep or ()):
            try:
                THREATS[self.norm](epsilon).check()
            except ValueError as error:
                raise KeyProblem(f"sweep[{number}]", f"{error}.") from None
        for number, attack in enumerate(self.attacks):
            if attack.norm:
                problem = "all attacks share the study's norm. Set 'norm' at the top of the study."
                raise KeyProblem(f"attacks[{number}].norm", problem)
            check_budget(THREATS[self.norm](attack.epsilon or 0), attack.step_size, f"attacks[{number}]")
        return self

    @model_validator(mode="after")
    def _white_box_fits(self) -> Self:
        if self.white_box == "autoattack" and self.abstains:
            problem = "AutoAttack stops at a refusal, so it cannot test a model that abstains."
            raise KeyProblem("white_box", f"{problem} Set 'white_box: true'.")
        return self

    @property
    def abstains(self) -> bool:
        """Whether any defense may refuse to answer."""
        return any(start.model.abstains for name in self.defenses for start in starts(self.defenses, name))

    @property
    def threat(self) -> ThreatModel:
        return THREATS[self.norm](self.epsilon)

    @property
    def columns(self) -> list[AttackSpec]:
        """The grid's attacks: the listed ones, and those that a serving path or abstention calls for."""
        found = list(self.attacks)
        for entry in self.defenses.values():
            if isinstance(entry, Pretrained) and entry.model.serving:
                path = entry.model.serving
                if all(attack.through != path for attack in found):
                    found.append(attack_through(path))
        if self.abstains:
            stage = max((attack.stage for attack in self.attacks if attack.stage), default=None)
            names = {attack.name.casefold() for attack in self.attacks}
            added = attacks_on_abstention(self.steps, stage)
            found += [attack for attack in added if attack.name not in names]
        return found

    @property
    def owner(self) -> ModelSpec | None:
        """The model for which a user's images are read.

        That is the first ready-made defense, if it is the user's own or is the only one.
        """
        ready = [entry.model for entry in self.defenses.values() if isinstance(entry, Pretrained)]
        if self.data.name or not ready:
            return None
        if ready[0].is_private or len(ready) == 1:
            return ready[0]
        return None

    def attack_named(self, name: str, key: str) -> AttackSpec:
        """Return the entry under `attacks` with this name, or else what the bare name stands for."""
        for attack in self.columns:
            if attack.name.casefold() == name.casefold():
                return attack
        try:
            return validate(AttackSpec, name)
        except KeyProblem as error:
            raise KeyProblem(key, error.problem) from None

    def require(self, section: Literal["sources", "defenses"], name: str, key: str) -> None:
        """Raise an error about `key` unless the section has an entry with this name."""
        known = getattr(self, section)
        if name not in known:
            raise KeyProblem(key, f"'{name}' is not among the {section}. {suggest(name, known)}")

    def contains(self, attack: AttackSpec) -> bool:
        """Whether an attack stays within the study's budget."""
        return self.threat.contains(attack.resolved(self.threat, self.steps).threat)

    def is_public(self, source: str) -> bool:
        """Whether a source holds no leaked defense, in whole or in part."""
        entry = self.sources[source]
        if isinstance(entry, EnsembleSource):
            return all(self.is_public(member) for member in entry.ensemble)
        return not isinstance(entry, LeakedSource)

    def is_in_paper(self, source: str, attack: AttackSpec) -> bool:
        """Whether the PubDef paper's attacker has this source and this attack."""
        entry = self.sources[source]
        return attack.in_paper and entry.group != "pubdef" and entry.in_paper is not False

    def groups(self) -> dict[Group, list[str]]:
        """List the single public models of each of the paper's groups, in the study's order."""
        found: dict[Group, list[str]] = {}
        for name, source in self.sources.items():
            is_single = not isinstance(source, EnsembleSource | LeakedSource)
            if is_single and source.group in GROUPS and source.in_paper is not False:
                found.setdefault(source.group, []).append(name)
        return found

    def single_sources(self) -> list[str]:
        """List the sources of `groups`, one group after another."""
        return [name for names in self.groups().values() for name in names]

    def runs(self, source: str, attack: AttackSpec) -> bool:
        """Whether both the source and the attack allow their cell."""
        return self.sources[source].allows(attack) and (attack.sources is None or source in attack.sources)

    def pairs(self) -> list[tuple[str, AttackSpec]]:
        """List the source and the attack of each cell of the grid."""
        columns = self.columns
        return [
            (source, attack) for source in self.sources for attack in columns if self.runs(source, attack)
        ]

    def stage_of(self, source: str, attack: AttackSpec) -> int:
        """Return the stage of the search in which a cell runs. Only a race has several."""
        if self.search != "race":
            return 1
        stage = max(self.sources[source].stage or 1, attack.stage or 1)
        if self.sweep:  # A model that stage 1 breaks may stand at a smaller budget, so stage 2 joins it.
            return max(stage, 2)
        return stage

    @property
    def is_staged(self) -> bool:
        """Whether the search holds some attacks back, and leaves them out once a model is broken."""
        if self.escalate:
            return True
        if self.search != "race":
            return False
        stages = {
            self.stage_of(source, attack)
            for source, attack in self.pairs()
            if self.is_public(source) and self.contains(attack)
        }
        return len(stages) > 1
