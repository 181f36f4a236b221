"""Variants of a study's PubDef defense, as ordinary recipes. Equal recipes share one model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import attacks, training, tuning
from pubdef.plan.game import game_defenders
from pubdef.plan.papers.result import Unavailable
from pubdef.plan.plan import Plan
from pubdef.plan.scores import define_scores
from pubdef.study.ablations import Variant
from pubdef.study.defenses import PubDef, Strategy
from pubdef.study.identity import identity, resolved
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.provenance import digest
from pubdef_core.validation import KeyProblem


def _untuned(recipe: PubDef, changes: dict[str, Any]) -> dict[str, Any]:
    """Add to `changes` a `tune` that lacks their keys. A key that an ablation sets is no longer tuned."""
    tune = {key: values for key, values in recipe.tune.items() if key not in changes}
    return {"tune": tune, **changes}


def _fingerprint(recipe: PubDef) -> str:
    if isinstance(recipe.init, ModelSpec):  # A file of weights counts by its content, and not by its place.
        return digest(resolved(identity(recipe)))[:12]
    return digest(recipe.settings())[:12]


class Variants:
    """Defines the variants of one defense, the base. It raises `Unavailable` if the study has no base."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.study = plan.study
        self.settings = plan.study.ablations
        self.groups: dict[str, list[str]] = dict(self.study.groups().items())
        self.public = self.study.single_sources()
        self._variants: dict[object, Variant] = {}

    def require_defense(self) -> str:
        """Return the name of the defense to vary, or say why the study has none."""
        names = [name for name, entry in self.study.defenses.items() if isinstance(entry, PubDef)]
        named = self.settings.defense
        if named:
            self.study.require("defenses", named, "ablations.defense")
            if named not in names:
                problem = f"'{named}' is not a 'pubdef' or 'pubdef-hardened' defense."
                raise KeyProblem("ablations.defense", problem)
            return named
        if not self.plan.sizes["train"]:
            raise Unavailable("it needs a PubDef defense, and the data has no training images to make one.")
        if not names:
            raise Unavailable("it needs a PubDef defense. Add `pubdef: {method: pubdef}` under `defenses`.")
        if "pubdef" in names:
            return "pubdef"
        return names[0]

    @cached_property
    def name(self) -> str:
        """The name of the defense that is varied."""
        return self.require_defense()

    @cached_property
    def base(self) -> PubDef:
        """That defense's recipe, with the ablations' `overrides`."""
        recipe = self.study.defenses[self.name]
        assert isinstance(recipe, PubDef)
        try:
            recipe = recipe.updated(_untuned(recipe, self.settings.overrides))
        except KeyProblem as error:
            raise KeyProblem(f"ablations.overrides.{error.key}".strip("."), error.problem) from None
        self.plan.job_count.add_models("ablations.overrides", recipe, bool(self.settings.overrides))
        return recipe

    @cached_property
    def key(self) -> str:
        """The place in the study that messages name. It also lets `init` mean a source of the same name."""
        if self.settings.overrides and self.base.init != self.name:
            return "ablations.overrides"
        return f"defenses.{self.name}"

    @cached_property
    def chosen(self) -> list[Strategy]:
        """What the base trains against. With `against: auto`, that is where it starts."""
        return training.opponents(self.plan, self.base, self.key)

    def ranked(self, group: str) -> list[str]:
        """A group's sources, with those that the base trains against first."""
        used = {strategy.source for strategy in self.chosen}
        return sorted(self.groups[group], key=lambda name: name not in used)

    def attacks(self, names: Sequence[str] | None, key: str) -> list[AttackSpec]:
        """Look up the named attacks. With no names, take the paper's among the study's, or else all."""
        if names:
            return [self.study.attack_named(name, key) for name in dict.fromkeys(names)]
        return [attack for attack in self.study.attacks if attack.in_paper] or self.study.attacks

    def cells_of(self, chosen: Sequence[AttackSpec]) -> list[Cell]:
        """Define these attacks from every public source, and return the cells within the budget."""
        cells = [
            attacks.cell(self.plan, "test", source, attack)
            for source in self.public
            for attack in chosen
            if self.study.runs(source, attack)
        ]
        bounded = [cell for cell in cells if cell.bounded]
        if not bounded:
            raise Unavailable("it needs an attack within epsilon from a public source.")
        return bounded

    @cached_property
    def cells(self) -> list[Cell]:
        """The cells that every variant is scored on."""
        return self.cells_of(self.attacks(self.settings.attacks, "ablations.attacks"))

    def _canonical(self, recipe: PubDef) -> PubDef:
        """Respell a recipe, so that recipes which train alike are equal."""
        against = []
        for strategy in training.opponents(self.plan, recipe, "ablations"):
            if recipe.attacks == [strategy.attack]:
                strategy = strategy.model_copy(update={"attack": None})
            against.append(strategy)
        against.sort(key=lambda strategy: (strategy.source, strategy.attack or ""))
        spelling: dict[str, Any] = {"against": against}
        if recipe.loss != "top-k" and "loss" not in recipe.tune:
            spelling["k"] = 1
        if recipe.copies == self.study.training_attacks.copies:
            spelling["copies"] = None
        return recipe.model_copy(update=spelling)

    @cached_property
    def _models(self) -> dict[str, Path]:
        """Each recipe's model, by fingerprint. It starts with those that the default run trains anyway."""
        known: list[tuple[PubDef, Path]] = []
        game = self.study.game
        if game:
            for strategy, scores in game_defenders(self.plan).items():
                model = self.plan.jobs[scores]["model"]
                known.append((game.defender.updated({"against": [strategy]}), model))
        for name, entry in self.study.defenses.items():
            if isinstance(entry, PubDef) and entry.against != "auto" and "against" not in entry.tune:
                known.append((entry, self.plan.defense(name)))
        return {_fingerprint(self._canonical(recipe)): model for recipe, model in known}

    def model(self, recipe: PubDef, changes: dict[str, Any], key: str) -> Path:
        """Return the model of a changed recipe, and define it if it is new. `changes` are not validated."""
        recipe = self._canonical(recipe.model_copy(update=_untuned(recipe, changes)))
        name = _fingerprint(recipe)
        if name not in self._models:
            self._models[name] = tuning.trained(
                self.plan, f"ablations/{name}", f"ablation {name}", recipe, key
            )
        return self._models[name]

    def scored(self, model: Path) -> Path:
        output = f"predictions/ablations/{model.as_posix().removeprefix('ablations/')}.zarr"
        return define_scores(self.plan, output, model, "test", self.cells)

    def variant(self, row: str, sources: Sequence[str] | None = None, **changes: Any) -> Variant:
        """Define the base with other `sources` or other keys, as one row of an ablation."""
        source_set = None if sources is None else frozenset(sources)
        key = (source_set, frozenset(changes.items()))
        if key not in self._variants:
            self._variants[key] = self._variant(row, sources, changes)
        return self._variants[key].model_copy(update={"row": row})

    def _against(self, sources: Sequence[str] | None) -> list[Strategy]:
        """List a variant's strategies. A source that the base uses keeps its attack and weight."""
        if sources is None:
            return list(self.chosen)
        against = []
        for source in self.study.sources:
            if source in sources:
                in_base = [strategy for strategy in self.chosen if strategy.source == source]
                against += in_base or [Strategy(source=source)]
        return against

    def _variant(self, row: str, sources: Sequence[str] | None, changes: dict[str, Any]) -> Variant:
        against = self._against(sources)
        model = self.model(self.base, changes | {"against": against}, self.key)
        names = list(dict.fromkeys(strategy.source for strategy in against))
        groups = [self.study.sources[name].group for name in names]
        return Variant(row=row, predictions=self.scored(model), sources=names, groups=groups)

    @cached_property
    def reference(self) -> Variant:
        """The base itself, which the other variants are compared with."""
        return self.variant("pubdef")
