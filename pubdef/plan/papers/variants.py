"""Variants of a study's PubDef defense, as ordinary recipes. Equal recipes share one model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import attacks, models, results, training
from pubdef.plan.papers.result import Unavailable
from pubdef.plan.plan import Plan
from pubdef.study.ablations import Variant
from pubdef.study.defenses import PubDef, Strategy
from pubdef.study.identity import identity, resolved
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.provenance import digest
from pubdef_core.validation import KeyProblem


def _untuned(recipe: PubDef, changes: dict[str, Any]) -> dict[str, Any]:
    """A key that an ablation sets is no longer tuned."""
    return {"tune": {key: values for key, values in recipe.tune.items() if key not in changes}} | changes


class Variants:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.study, self.settings = plan, plan.study, plan.study.ablations
        self.groups: dict[str, list[str]] = dict(self.study.groups().items())
        self.public = [name for names in self.groups.values() for name in names]
        self._variants: dict[object, Variant] = {}

    @cached_property
    def name(self) -> str:
        """The defense that is varied."""
        names = [name for name, entry in self.study.defenses.items() if isinstance(entry, PubDef)]
        if named := self.settings.defense:
            self.study.require("defenses", named, "ablations.defense")
            if named not in names:
                raise KeyProblem(
                    "ablations.defense", f"'{named}' is not a 'pubdef' or 'pubdef-hardened' defense."
                )
            return named
        if not self.plan.dataset.sizes["train"]:
            raise Unavailable("it needs a PubDef defense, and the data has no training images to make one.")
        if not names:
            raise Unavailable("it needs a PubDef defense. Add `pubdef: {method: pubdef}` under `defenses`.")
        return "pubdef" if "pubdef" in names else names[0]

    @cached_property
    def base(self) -> PubDef:
        recipe = self.study.defenses[self.name]
        assert isinstance(recipe, PubDef)
        try:
            recipe = recipe.updated(_untuned(recipe, self.settings.overrides))
        except KeyProblem as error:
            raise KeyProblem(f"ablations.overrides.{error.key}".strip("."), error.problem) from None
        self.plan.size.add_models("ablations.overrides", recipe, bool(self.settings.overrides))
        return recipe

    @cached_property
    def key(self) -> str:
        """The place in the study that messages name. It also lets `init` mean a source of the same name."""
        own = not self.settings.overrides or self.base.init == self.name
        return f"defenses.{self.name}" if own else "ablations.overrides"

    @cached_property
    def chosen(self) -> list[Strategy]:
        """What the base trains against. With `against: auto`, that is where it starts."""
        return training.opponents(self.plan, self.base, self.key)

    def ranked(self, group: str) -> list[str]:
        """A group's sources, with those that the base trains against first."""
        used = {strategy.source for strategy in self.chosen}
        return sorted(self.groups[group], key=lambda name: name not in used)

    def attacks(self, names: Sequence[str] | None, key: str) -> list[AttackSpec]:
        if names:
            return [self.study.attack_named(name, key) for name in dict.fromkeys(names)]
        return [attack for attack in self.study.attacks if attack.in_paper] or self.study.attacks

    def cells_of(self, chosen: Sequence[AttackSpec]) -> list[Cell]:
        pairs = ((source, attack) for source in self.public for attack in chosen)
        cells = [attacks.cell(self.plan, "test", *pair) for pair in pairs if self.study.runs(*pair)]
        if not (bounded := [cell for cell in cells if cell.bounded]):
            raise Unavailable("it needs an attack within epsilon from a public source.")
        return bounded

    @cached_property
    def cells(self) -> list[Cell]:
        return self.cells_of(self.attacks(self.settings.attacks, "ablations.attacks"))

    def _canonical(self, recipe: PubDef) -> tuple[str, PubDef]:
        """One spelling for recipes that train alike, and its fingerprint."""
        only = recipe.attacks[0] if len(recipe.attacks) == 1 else None
        against = [
            strategy.model_copy(update={"attack": None}) if only and strategy.attack == only else strategy
            for strategy in training.opponents(self.plan, recipe, "ablations")
        ]
        spelling = {
            "against": sorted(against, key=lambda strategy: (strategy.source, strategy.attack or "")),
            "k": recipe.k if recipe.loss == "top-k" or "loss" in recipe.tune else 1,
            "copies": None if recipe.copies == self.study.training_attacks.copies else recipe.copies,
        }
        recipe = recipe.model_copy(update=spelling)
        # A file of weights counts by its content, and not by where it lies.
        named = resolved(identity(recipe)) if isinstance(recipe.init, ModelSpec) else recipe.settings()
        return digest(named)[:12], recipe

    @cached_property
    def _models(self) -> dict[str, Path]:
        """By fingerprint, starting with what the default run trains anyway."""
        known: list[tuple[PubDef, Path]] = []
        if game := self.study.game:
            for strategy, scores in results.game_defenders(self.plan).items():
                model = self.plan.jobs[scores]["model"]
                known.append((game.defender.updated({"against": [strategy]}), model))
        for name, entry in self.study.defenses.items():
            if isinstance(entry, PubDef) and entry.against != "auto" and "against" not in entry.tune:
                known.append((entry, models.defense(self.plan, name)))
        return {self._canonical(recipe)[0]: model for recipe, model in known}

    def model(self, recipe: PubDef, changes: dict[str, Any], key: str) -> Path:
        """`changes` hold valid values, and name `against`."""
        name, recipe = self._canonical(recipe.model_copy(update=_untuned(recipe, changes)))
        if name not in self._models:
            self._models[name] = training.trained(
                self.plan, f"ablations/{name}", f"ablation {name}", recipe, key
            )
        return self._models[name]

    def scored(self, model: Path) -> Path:
        output = f"predictions/ablations/{model.as_posix().removeprefix('ablations/')}.zarr"
        return attacks.predictions(self.plan, output, model, "test", self.cells)

    def variant(self, row: str, sources: Sequence[str] | None = None, **changes: Any) -> Variant:
        """The base with other `sources`, or other keys. A source that it uses keeps its attack and weight."""
        key = None if sources is None else frozenset(sources), frozenset(changes.items())
        if key not in self._variants:
            self._variants[key] = self._variant(row, sources, changes)
        return self._variants[key].model_copy(update={"row": row})

    def _variant(self, row: str, sources: Sequence[str] | None, changes: dict[str, Any]) -> Variant:
        against = list(self.chosen) if sources is None else []
        for source in (name for name in self.study.sources if name in (sources or ())):
            against += [s for s in self.chosen if s.source == source] or [Strategy(source=source)]
        model = self.model(self.base, changes | {"against": against}, self.key)
        names = list(dict.fromkeys(strategy.source for strategy in against))
        groups = [self.study.sources[name].group for name in names]
        return Variant(row=row, predictions=self.scored(model), sources=names, groups=groups)

    @cached_property
    def reference(self) -> Variant:
        return self.variant("pubdef")
