"""The ready-made models that a defense is, or is made from, by whatever route."""

from collections.abc import Iterator, Mapping

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.defenses import Pool, Pretrained, Trained
from pubdef.study.sources import PublicSource
from pubdef_core.settings import Section

Defenses = Mapping[str, Section]
TARGET_KEYS = ("abstain_below", "accuracy", "fit_on", "narrow", "serving")
"""They say how a model is deployed or judged, and are left out where it serves as a source."""


def _inits(recipe: Trained) -> list[str | ModelSpec]:
    candidates = [recipe.updated({"init": value, "tune": {}}) for value in recipe.tune.get("init", ())]
    return [candidate.init for candidate in candidates or [recipe] if candidate.init]


def listed_as(defenses: Defenses, model: ModelSpec) -> str | None:
    """The `pretrained` defense that is this very model."""
    wanted = model.model_dump(exclude={"accuracy"})
    for name, entry in defenses.items():
        if isinstance(entry, Pretrained) and entry.model.model_dump(exclude={"accuracy"}) == wanted:
            return name
    return None


def starts(defenses: Defenses, name: str, above: tuple[str, ...] = ()) -> Iterator[Pretrained]:
    """A defense that starts from a source has none, since the attacker holds that model already."""
    if name not in defenses or name in above:  # The plan reports such a name or such a circle.
        return
    entry = defenses[name]
    if isinstance(entry, Pretrained):
        yield entry
        return
    recipe = entry.member if isinstance(entry, Pool) else entry
    parents = _inits(recipe) if isinstance(recipe, Trained) else [str(dict(entry)["of"])]
    for parent in parents:
        if isinstance(parent, str):
            yield from starts(defenses, parent, (*above, name))
        elif listed := listed_as(defenses, parent):
            yield from starts(defenses, listed)
        else:
            yield Pretrained(method="pretrained", model=parent)


def lacks_ancestor(defenses: Defenses, name: str) -> bool:
    """Whether it comes from a user's own model, and nobody has said where that comes from."""
    return any(start.model.is_private and start.ancestor is None for start in starts(defenses, name))


def is_published(defenses: Defenses, name: str, above: tuple[str, ...] = ()) -> bool:
    """Whether anyone can download its very weights."""
    entry = defenses.get(name)
    if isinstance(entry, Pool) and entry.of and name not in above:
        return is_published(defenses, entry.of, (*above, name))
    return isinstance(entry, Pretrained) and not (entry.model.is_private or entry.model.adapt)


def public_starts(defenses: Defenses, name: str) -> Iterator[PublicSource]:
    """The public weights that a defense is trained from, as sources."""
    for start in starts(defenses, name):
        is_trained = start.model.adapt or start is not defenses[name]
        if is_trained and not start.model.is_private:
            keys = {key: value for key, value in start.model.settings().items() if key not in TARGET_KEYS}
            yield PublicSource(**keys, in_paper=False)


def same_weights(source: Section, model: ModelSpec) -> bool:
    keys = (model.hub, "weights", "revision")
    return isinstance(source, PublicSource) and all(getattr(source, k) == getattr(model, k) for k in keys)
