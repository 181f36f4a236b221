"""The models of each ablation in the PubDef paper."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from pubdef.plan.papers.result import Unavailable
from pubdef.plan.papers.variants import Variants
from pubdef.study.ablations import Variant
from pubdef_core.provenance import derive_seed

Groups = Mapping[str, Sequence[str]]


def _shuffled(names: Iterable[str], *seed: str | int) -> list[str]:
    """Shuffle by hash. `random` may draw otherwise in another Python, which would retrain models."""
    return sorted(names, key=lambda name: derive_seed(*seed, name))


def by_model(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """Draw sources with equal chances, so that a large group is drawn from more."""
    return _shuffled((name for names in groups.values() for name in names), seed, "by model", repeat)[:count]


def by_group(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """Draw a group and then one of its sources, `count` times. A group may come up again."""
    drawn: list[str] = []
    for turn in range(count):
        salt = (seed, "by group", repeat, turn)
        left = {group: set(names) - set(drawn) for group, names in groups.items()}
        group = _shuffled([group for group in left if left[group]], *salt)[0]
        drawn.append(_shuffled(left[group], *salt, group)[0])
    return drawn


def per_group(groups: Groups, count: int, seed: int, repeat: int) -> list[str]:
    """Draw one source from each of `count` different groups."""
    salt = (seed, "per group", count, repeat)
    chosen = _shuffled(groups, *salt)[:count]
    return [_shuffled(groups[group], *salt, group)[0] for group in chosen]


Draw = Callable[[Groups, int, int, int], list[str]]


def _need_groups(variants: Variants) -> None:
    variants.require_defense()
    if len(variants.groups) < 2:
        raise Unavailable("it needs public sources of two groups or more. Give each source its `group`.")


def losses(variants: Variants) -> list[Variant]:
    """Vary the loss (Table 10). TOP-k is left out unless there are k sources to choose from."""
    if variants.base.method == "pubdef-at":
        raise Unavailable(f"'{variants.name}' has just one loss. Name another as `ablations.defense`.")
    rows = []
    for loss in dict.fromkeys(variants.settings.losses):
        if not loss.startswith("top-"):
            rows.append(variants.variant(loss, loss=loss))
            continue
        k = int(loss.removeprefix("top-"))
        if k <= len(variants.chosen):
            rows.append(variants.variant(loss, loss="top-k", k=k))
    if not rows:
        raise Unavailable(f"'top-2' needs two sources, and '{variants.name}' trains against one.")
    return rows


def copies(variants: Variants) -> list[Variant]:
    """Vary the number of stored copies (§A.1.3). The first row has the base's own number."""
    own = variants.base.copies or variants.study.training_attacks.copies
    counts = dict.fromkeys([own, *variants.settings.copies])
    return [variants.variant(f"copies-{count}", copies=count) for count in counts]


def single_sources(variants: Variants) -> list[Variant]:
    """Train against one source alone, for each group (Figure 6)."""
    _need_groups(variants)
    alone = [variants.variant(f"only-{group}", variants.ranked(group)[:1]) for group in variants.groups]
    return [*alone, variants.reference]


def _without_each_group(variants: Variants) -> dict[str, list[str]]:
    """For each group that the base trains against, list the base's sources of the other groups."""
    used = dict(zip(variants.reference.sources, variants.reference.groups, strict=True))
    if len(set(used.values())) < 2:
        raise Unavailable(f"it needs '{variants.name}' to train against sources of two groups or more.")
    return {out: [source for source, group in used.items() if group != out] for out in used.values()}


def left_out(variants: Variants) -> list[Variant]:
    """Leave out each group in turn (Table 9 and Figure 7)."""
    rows = [variants.variant(f"without-{out}", kept) for out, kept in _without_each_group(variants).items()]
    return [*rows, variants.reference]


def replaced(variants: Variants) -> list[Variant]:
    """Leave out each group, and put a further source of another group in its place (Figure 8)."""
    rows = []
    order = list(variants.groups)
    for out, kept in _without_each_group(variants).items():
        start = order.index(out) if out in order else 0
        replacements = []
        for group in order[start:] + order[:start]:
            spare = [name for name in variants.ranked(group) if name not in kept]
            if group != out and spare:
                replacements.append(spare[0])
        for name in replacements[: variants.settings.replacements]:
            rows.append(variants.variant(f"without-{out}", [*kept, name]))
    if not rows:
        raise Unavailable(f"it needs a public source that '{variants.name}' does not train against.")
    return [*rows, variants.reference]


def source_counts(variants: Variants) -> list[Variant]:
    """Train against the first m sources of each group, and then against every source (Figure 4)."""
    variants.require_defense()
    if all(len(names) == 1 for names in variants.groups.values()):
        raise Unavailable("it needs a group with two public sources or more.")
    rows = []
    for m in sorted(set(variants.settings.counts)):
        sources = [name for group in variants.groups for name in variants.ranked(group)[:m]]
        if len(sources) < len(variants.public):
            rows.append(variants.variant(f"{len(variants.groups)} × {m}", sources))
    return [*rows, variants.variant("all", variants.public)]


def _drawn(variants: Variants, row: str, draw: Draw, count: int, repeats: int) -> list[Variant]:
    seed = variants.study.seed
    return [variants.variant(row, draw(variants.groups, count, seed, repeat)) for repeat in range(repeats)]


def random_selections(variants: Variants) -> list[Variant]:
    """Select sources at random in three ways (Table 8). The study's `adversarial` defense is the baseline."""
    _need_groups(variants)
    variants.plan.job_count.add_models("ablations.repeats", variants.base, 3 * variants.settings.repeats)
    kinds = {
        "all-random-by-model": by_model,
        "all-random-by-group": by_group,
        "random-per-group": per_group,
    }
    rows = []
    if "adversarial" in variants.study.defenses:
        scores = variants.scored(variants.plan.defense("adversarial"))
        rows.append(Variant(row="adversarial", predictions=scores))
    for row, draw in kinds.items():
        rows += _drawn(variants, row, draw, len(variants.groups), variants.settings.repeats)
    return [*rows, variants.reference]


def random_groups(variants: Variants) -> list[Variant]:
    """Train against one random source from each of k random groups (Figures 9 and 10)."""
    _need_groups(variants)
    groups = len(variants.groups)
    repeats = variants.settings.group_repeats
    variants.plan.job_count.add_models("ablations.group_repeats", variants.base, groups * repeats)
    rows = []
    for k in range(1, groups + 1):
        rows += _drawn(variants, f"{k} × 1", per_group, k, repeats)
    return rows
