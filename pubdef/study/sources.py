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
        """Whether `only` and `skip` let it run this attack, which they may name or give the method of."""
        names = {attack.name.casefold(), attack.method}
        if self.only and names.isdisjoint(map(str.casefold, self.only)):
            return False
        return names.isdisjoint(map(str.casefold, self.skip))


class PublicSource(ModelSpec, Placed):
    def model(self) -> ModelSpec:
        """Return the model's own keys, without those of a source."""
        keys = {key: value for key, value in self.settings().items() if key in ModelSpec.model_fields}
        return ModelSpec(**keys)


class TrainedSource(Placed):
    """A substitute for a public model. Its group's recipe trains it, unless `train` names another method."""

    train: Recipe
    """Training keys, for a source that is trained here as a substitute for a public model."""
    layer: Text | None = None
    """The layer that feature attacks use."""
    accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    """The clean accuracy that it must come near. Without it, one that fails to learn is dropped."""

    @model_validator(mode="before")
    @classmethod
    def _recipe_from_group(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        train = values["train"]
        if train in (None, True):
            train = {}
        if not isinstance(train, dict):
            return values
        if "architecture" in values:
            train = train | {"architecture": values.pop("architecture")}
        if "method" not in train:
            train = GROUP_RECIPES.get(str(values.get("group")), GROUP_RECIPES["normal"]) | train
        return values | {"train": train}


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
"""The key that marks each kind of source. One with none of them is ready-made."""


def _pick_class(value: Any) -> Any:
    if isinstance(value, Section):
        return value
    if not isinstance(value, dict):
        raise ValueError("a source is a mapping, such as {timm: resnet18.a1_in1k, group: normal}")
    for key, kind in _MARKS.items():
        if key in value:
            return validate(kind, value)
    return validate(PublicSource, value)


Source = Annotated[SerializeAsAny[Placed], BeforeValidator(_pick_class)]
