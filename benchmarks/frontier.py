"""Clean accuracy against the worst case with a twin, on validation images, for each recipe of the study.

pubdef run benchmarks/studies/frontier.yaml
python -m benchmarks.frontier results/frontier docs/frontier.svg
"""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.bench import row
from pubdef_core.data.stores import ImageStore
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.race import add_escalation
from pubdef_core.plan.results import plan_file
from workflow_scripts.score import make_store, score

STUDY = Path(__file__).parent / "studies/frontier.yaml"
PUBLIC = ("mpgd", "mpgd-decoy-runner-up")


def measure(plan: Plan, results: Path, name: str, scratch: Path) -> tuple[float, float]:
    """Repeats the defense's scoring job on the validation images, under escalation."""
    add_escalation(plan, output := Path(f"predictions/test/{name}.zarr"))
    job, images, cells = plan.jobs[output], ImageStore(results / "data/validation.zarr"), []
    for cell in job["cells"]:
        if cell.twin or cell.attack in PUBLIC:
            made = plan.jobs[cell.store]
            make_store(scratch, cell.store, made["request"], [results / made["model"]], images, scratch)
            cells.append(cell.model_copy(update={"store": scratch / cell.store, "check": None}))
    models = {source: results / model for source, model in job["escalation"].models.items()}
    score(
        scratch / output,
        model=results / job["model"],
        images=images.path,
        cells=cells,
        seed=job["seed"],
        escalation=job["escalation"].model_copy(update={"models": models}),
        results=scratch,
    )
    scores = Predictions(scratch / output)
    return scores.accuracy(0), min(map(scores.accuracy, range(1, len(scores.cells))))


def plot(points: dict[str, tuple[float, float]], output: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for family, marker in (("pubdef-at", "o"), ("adversarial", "s")):
        members = {name: point for name, point in points.items() if name.startswith(family)}
        axes.scatter(*zip(*members.values(), strict=True), marker=marker, label=family)
        for name, point in members.items():
            shift = 5 if family == "pubdef-at" else -5
            side = "left" if shift > 0 else "right"
            axes.annotate(name, point, xytext=(shift, 3), textcoords="offset points", ha=side, fontsize=8)
    axes.set(xlabel="Clean accuracy (%)", ylabel="Worst case with the twin (%)")
    axes.margins(0.3, 0.1)
    axes.legend()
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    plan, points = plan_file(STUDY), {}
    row("Defense", "Clean", "Worst with the twin")
    with tempfile.TemporaryDirectory() as scratch:
        for name in plan.study.defenses:
            points[name] = measure(plan, options.results, name, Path(scratch, "frontier"))
            row(name, *points[name])
    plot(points, options.plot)
