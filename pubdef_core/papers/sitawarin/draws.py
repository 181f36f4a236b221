"""Random selections of sources to train against (PubDef §A.5.1). None names a source twice."""

from collections.abc import Iterable, Mapping, Sequence

from pubdef_core.provenance import derive_seed

Groups = Mapping[str, Sequence[str]]


def _shuffled(names: Iterable[str], *seed: str | int) -> list[str]:
    """Ordered by hash, because `random` may change its streams between Pythons, which would retrain."""
    return sorted(names, key=lambda name: derive_seed(*seed, name))


def by_model(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """Every source is as likely as any other, so a large group is drawn from more."""
    return _shuffled((name for names in groups.values() for name in names), seed, "by model", repeat)[:count]


def by_group(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """Each draw takes a group, then one of its sources. A group may come up again."""
    drawn: list[str] = []
    for turn in range(count):
        salt = seed, "by group", repeat, turn
        group = _shuffled((g for g, names in groups.items() if set(names) - set(drawn)), *salt)[0]
        drawn.append(_shuffled(set(groups[group]) - set(drawn), *salt, group)[0])
    return drawn


def per_group(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """One source from each of `count` different groups."""
    salt = seed, "per group", count, repeat
    return [_shuffled(groups[group], *salt, group)[0] for group in _shuffled(groups, *salt)[:count]]
