"""The ready-made models that a defense is, or is made from, by whatever route."""

from collections.abc import Iterator, Mapping

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.defenses import Pool, Pretrained, Trained
from pubdef.study.sources import PublicSource
from pubdef_core.settings import Section

Defenses = Mapping[str, Section]
TARGET_KEYS = ("abstain_below", "accuracy", "fit_on", "narrow", "serving")
"""The keys that say how a model is deployed or judged. They are left out where it serves as a source."""


def _parents(entry: Section) -> list[str | ModelSpec]:
    """List what a defense is directly made from: a pool's `of`, or every `init` that its recipe may take."""
    if isinstance(entry, Pool):
        if entry.member is None:
            return [str(entry.of)]
        entry = entry.member
    if not isinstance(entry, Trained):
        return []
    candidates = [entry.updated({"init": value, "tune": {}}) for value in entry.tune.get("init", ())]
    return [candidate.init for candidate in candidates or [entry] if candidate.init]


def listed_as(defenses: Defenses, model: ModelSpec) -> str | None:
    """Name the `pretrained` defense that is this very model, if there is one."""
    wanted = model.model_dump(exclude={"accuracy"})
    for name, entry in defenses.items():
        if isinstance(entry, Pretrained) and entry.model.model_dump(exclude={"accuracy"}) == wanted:
            return name
    return None


def starts(defenses: Defenses, name: str, above: tuple[str, ...] = ()) -> Iterator[Pretrained]:
    """Yield the ready-made models that a defense is or comes from.

    A start from a source is not among them, since the attacker holds that model already.
    """
    if name not in defenses or name in above:  # The plan reports such a name or such a circle.
        return
    entry = defenses[name]
    if isinstance(entry, Pretrained):
        yield entry
        return
    for parent in _parents(entry):
        if isinstance(parent, str):
            yield from starts(defenses, parent, (*above, name))
            continue
        listed = listed_as(defenses, parent)
        if listed:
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
    """Yield the public weights that a defense is trained from, as sources."""
    for start in starts(defenses, name):
        is_trained = start.model.adapt or start is not defenses[name]
        if is_trained and not start.model.is_private:
            keys = {key: value for key, value in start.model.settings().items() if key not in TARGET_KEYS}
            yield PublicSource(**keys, in_paper=False)


def same_weights(source: Section, model: ModelSpec) -> bool:
    """Whether a source is ready-made from the same download as the model."""
    if not isinstance(source, PublicSource):
        return False
    return all(getattr(source, key) == getattr(model, key) for key in (model.hub, "weights", "revision"))
