"""Count a study's jobs, gradient passes and disk space, and write nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, or a ready study's name")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="a target or an output (default: all)")


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}".strip()


def main(args: Namespace) -> None:
    from pubdef_core.plan.estimate import estimate
    from pubdef_core.plan.whole import plan_file
    from pubdef_core.study.loading import find_study

    file, targets = find_study(args.study, Path.cwd()), args.targets or ["all"]
    plan = plan_file(file)
    totals, outline = estimate(plan, targets), plan.outline
    sizes = ", ".join(f"{size:,} {split}" for split, size in outline.sizes.items() if size)
    print(f"{file.stem}: {' '.join(targets)}")
    print(f"Images of {'×'.join(map(str, outline.shape))} in {outline.classes} classes: {sizes}\n")
    print(f"{'stage':<22}{'jobs':>7}{'gradient passes':>18}{'disk':>10}")
    for total in totals:
        passes = _scaled(total.passes, ("", "thousand", "million", "billion", "trillion"))
        disk = _scaled(total.disk, ("B", "kB", "MB", "GB", "TB"))
        print(f"{total.stage:<22}{total.jobs:>7,}{passes:>18}{disk:>10}")
    print("\nEstimates for a run from nothing. A pass is one image through one network, forward and back.")
    if others := [name for name in plan.targets if name not in targets]:
        print(f"Other targets, which docs/papers.md and docs/pools.md explain: {', '.join(others)}")
    if plan.missing:
        guessed = "The sizes are guesses, and a" if outline.missing else "A"
        print(f"\n{guessed} run cannot start yet: {' '.join(dict.fromkeys(plan.missing))}")
