"""An entry under `sources`: a ready-made model, one trained here, an ensemble, or part of a defense."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.defenses import Recipe
from pubdef.study.groups import Group
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.settings import Count, Name, Section, Text, Whole
from pubdef_core.validation import validate

GROUP_RECIPES: dict[str, dict[str, str]] = {
    "normal": {"method": "standard"},
    "linf": {"method": "adversarial", "norm": "linf"},
    "l2": {"method": "adversarial", "norm": "l2"},
    "corruption": {"method": "corruption"},
}


class Placed(Section):
    group: Group = "normal"
    """How it was trained. `pubdef` is for published defenses of this kind, outside the paper's tables."""
    skip: list[Name] = Field(default_factory=list)
    """Attacks, or whole methods, that this source does not run."""
    only: Annotated[list[Name], Field(min_length=1)] | None = None
    """Or the only ones that it runs."""
    in_paper: bool | None = None
    """`false` keeps it out of the papers' tables, and out of the sources that a defense takes by default."""
    stage: Count | None = None
    """Fetch and use it only if the earlier stages of the search leave a model standing. By default 1."""

    def allows(self, attack: AttackSpec) -> bool:
        names = {attack.name.casefold(), attack.method}
        listed = not names.isdisjoint(map(str.casefold, self.only or names))
        return listed and names.isdisjoint(map(str.casefold, self.skip))


class PublicSource(ModelSpec, Placed):
    def model(self) -> ModelSpec:
        return ModelSpec(
            **{key: value for key, value in self.settings().items() if key in ModelSpec.model_fields}
        )


class TrainedSource(Placed):
    """Stands in for a public model. Its group's recipe trains it, unless `train` names another method."""

    train: Recipe
    """Training keys, for a source that is trained here as a stand-in for a public model."""
    layer: Text | None = None
    """The layer that feature attacks use."""
    accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    """The clean accuracy that it must come near. Without it, one that fails to learn is dropped."""

    @model_validator(mode="before")
    @classmethod
    def _recipe_from_group(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        train = {} if values["train"] in (None, True) else values["train"]
        if isinstance(train, dict):
            if "architecture" in values:
                train = train | {"architecture": values.pop("architecture")}
            recipe = GROUP_RECIPES.get(str(values.get("group")), GROUP_RECIPES["normal"])
            values["train"] = train if "method" in train else recipe | train
        return values


class EnsembleSource(Placed):
    """Other sources with their logits averaged (§7.1)."""

    ensemble: Annotated[list[Name], Field(min_length=2)]
    """Other sources, whose logits are averaged."""


class LeakedSource(Placed):
    """A defense, or some of its members, in the attacker's hands. It is not public."""

    defense: Name
    """A defense that has leaked to the attacker. Its cells are not transfer attacks."""
    members: Annotated[list[Whole], Field(min_length=1)] | None = None
    """Which of that defense's members, from 0."""


_MARKS: dict[str, type[Placed]] = {
    "train": TrainedSource,
    "ensemble": EnsembleSource,
    "defense": LeakedSource,
}


def _pick_class(value: Any) -> Any:
    if isinstance(value, Section):
        return value
    if not isinstance(value, dict):
        raise ValueError("a source is a mapping, such as {timm: resnet18.a1_in1k, group: normal}")
    return validate(next((kind for key, kind in _MARKS.items() if key in value), PublicSource), value)


Source = Annotated[SerializeAsAny[Placed], BeforeValidator(_pick_class)]
