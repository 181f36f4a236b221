"""Clean accuracy against the worst case with a twin, on validation images, for each recipe of the study.

pubdef run benchmarks/studies/frontier.yaml
python -m benchmarks.frontier results/frontier docs/frontier.svg
"""

import argparse
import json
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.bench import row
from pubdef.audit import in_process
from pubdef.inputs.data.settings import DatasetInfo
from pubdef.plan.results import final_scores, make_plan
from pubdef.study.schema import Study
from pubdef_core.evaluation.predictions import Predictions

SEARCH = {"search": "race", "escalate": True, "attacks": ["mpgd", "mpgd-decoy-runner-up"], "white_box": False}


def measure(results: Path, scratch: Path) -> dict[str, tuple[float, float]]:
    """Searches against each trained defense, with the validation images in the place of the test images."""
    saved = json.loads((results / "study.json").read_bytes())
    saved["outline"]["sizes"]["test"] = saved["outline"]["sizes"]["validation"]
    plan = make_plan(Study(**saved["study"] | SEARCH), DatasetInfo(**saved["outline"]))
    (scratch / "data").mkdir(parents=True)
    (scratch / "data/test.zarr").symlink_to(results / "data/validation.zarr")
    for name in ("data/task", "models", "defenses", "twins"):
        (scratch / name).symlink_to(results / name)

    points = {}
    for name in plan.study.defenses:
        scores = Predictions(in_process.make(plan, scratch, final_scores(name)))
        points[name] = scores.accuracy(0), min(map(scores.accuracy, range(1, len(scores.cells))))
    return points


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
    with tempfile.TemporaryDirectory() as scratch:
        points = measure(options.results.resolve(), Path(scratch, "frontier"))
    row("Defense", "Clean", "Worst with the twin")
    for name, point in points.items():
        row(name, *point)
    plot(points, options.plot)
