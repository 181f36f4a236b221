"""The whole study."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pubdef_core.errors import suggest
from pubdef_core.study.ablations import Ablations, Queries
from pubdef_core.study.attacks import PAPER_ATTACKS, AttackSpec
from pubdef_core.study.base import Budget, Count, Group, Name, Number, PixelDistance, Precision, Section, Text
from pubdef_core.study.data import DataSpec
from pubdef_core.study.defenses import Copies, Defense, PubDef, Strategy, Training, Whole, with_training
from pubdef_core.study.leaks import Leaks
from pubdef_core.study.messages import KeyProblem, validate
from pubdef_core.study.sources import EnsembleSource, LeakedSource, Source

StepSize = Annotated[PixelDistance, Field(gt=0)]


class TrainingAttacks(Section):
    """How the attacks that defenses train on are made."""

    steps: Count = 10
    step_size: StepSize | None = None
    copies: Copies = 4
    augment: bool = True


class Game(Section):
    """The simple game (§4.1). It may be typed as just its list of strategies."""

    strategies: Annotated[list[Strategy], Field(min_length=1)]
    defender: PubDef
    """How each strategy's defender is trained."""


class Study(Section):
    title: Text | None = None
    paper: Literal["cifar10", "cifar100", "imagenet", "mnist", "gtsrb"] | None = None
    """The data set whose published figures the report sets beside ours."""
    seed: Whole = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision = "auto"
    data: DataSpec
    epsilon: Budget = 8 / 255
    sources: Annotated[dict[Name, Source], Field(min_length=1)]
    attacks: Annotated[list[AttackSpec], Field(min_length=1)] = Field(
        default_factory=lambda: [AttackSpec.model_validate(name) for name in PAPER_ATTACKS]
    )
    steps: Count = 20
    step_size: StepSize | None = None
    white_box: bool = True
    """Also run PGD on each defense itself, which shows whether its gradients are masked."""
    training: Training = Training()
    training_attacks: TrainingAttacks = TrainingAttacks()
    validation_images: Count = 1000
    shard_size: Annotated[Number, Field(gt=0)] = 2e10
    """Gradient passes times values in an image, above which an attack is cut into several jobs."""
    defenses: Annotated[dict[Name, Defense], Field(min_length=1)]
    game: Game | None = None
    ablations: Ablations = Ablations()
    queries: Queries = Queries()
    leaks: Leaks | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_training(cls, values: Any) -> Any:
        """Lay `training` under each defense and leave it empty, so a stored study reads back the same."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        training = values.pop("training", None) or {}
        try:
            validate(Training, training)
        except KeyProblem as error:
            raise KeyProblem(f"training.{error.key}".strip("."), error.problem) from None
        if isinstance(values.get("defenses"), dict):
            values["defenses"] = {name: with_training(d, training) for name, d in values["defenses"].items()}
        game = {"strategies": values["game"]} if isinstance(values.get("game"), list) else values.get("game")
        if isinstance(game, dict) and isinstance(defender := game.get("defender", {}), dict):
            values["game"] = game | {"defender": with_training({"method": "pubdef"} | defender, training)}
        return values

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        sections = {
            "sources": list(self.sources),
            "defenses": list(self.defenses),
            "attacks": [a.name for a in self.attacks],
        }
        for key, names in sections.items():
            folded = [name.casefold() for name in names]  # Some file systems ignore letter case.
            if twice := [name for name in folded if folded.count(name) > 1]:
                raise KeyProblem(key, f"'{twice[0]}' is named twice. Give each entry a name of its own.")
        return self

    def attack_named(self, name: str, key: str) -> AttackSpec:
        """The entry under `attacks` with this name, or else what the bare name stands for."""
        if listed := [attack for attack in self.attacks if attack.name.casefold() == name.casefold()]:
            return listed[0]
        try:
            return validate(AttackSpec, name)
        except KeyProblem as error:
            raise KeyProblem(key, error.problem) from None

    def require(self, section: Literal["sources", "defenses"], name: str, key: str) -> None:
        if name not in (known := getattr(self, section)):
            raise KeyProblem(key, f"'{name}' is not among the {section}. {suggest(name, known)}")

    def is_public(self, source: str) -> bool:
        entry = self.sources[source]
        if isinstance(entry, EnsembleSource):
            return all(self.is_public(member) for member in entry.ensemble)
        return not isinstance(entry, LeakedSource)

    def groups(self) -> dict[Group, list[str]]:
        """The single public models of each group, in the study's order."""
        found: dict[Group, list[str]] = {}
        for name, source in self.sources.items():
            if not isinstance(source, EnsembleSource | LeakedSource):
                found.setdefault(source.group, []).append(name)
        return found

    def runs(self, source: str, attack: AttackSpec) -> bool:
        names = (attack.name.casefold(), attack.method)
        skipped = any(name.casefold() in names for name in self.sources[source].skip)
        return not skipped and (attack.sources is None or source in attack.sources)
