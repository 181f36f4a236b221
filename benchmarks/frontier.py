"""Clean accuracy against the worst case with a twin, on validation images, for each defense that has one.

pubdef run benchmarks/studies/frontier.yaml
python -m benchmarks.frontier results/frontier docs/frontier.svg
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.bench import row
from pubdef_core import attack, load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import to_float
from pubdef_core.plan.results import plan_file
from pubdef_core.plan.twins import ATTACKS, LEAST_STEPS

STUDY = Path(__file__).parent / "studies/frontier.yaml"
PUBLIC = ("mpgd", "mpgd-decoy-runner-up")


def measure(results: Path) -> dict[str, tuple[float, float]]:
    """The worst case is over the sources' attacks and the twin's."""
    study, store = plan_file(STUDY).study, ImageStore(results / "data/validation.zarr")
    x = to_float(np.concatenate([store.read(block) for block in store.blocks]), torch.device("cpu"))
    y = torch.from_numpy(store.labels).long()
    sources = [load_model(results / "models" / name) for name in study.sources]
    public = [attack(source, x, y, name, study.epsilon, study.steps) for source in sources for name in PUBLIC]
    found = {}
    row("Defense", "Clean", "Worst with the twin")
    for path in sorted(results.glob("twins/defenses/*")):
        model, twin = load_model(results / "defenses" / path.name), load_model(path)
        own = [attack(twin, x, y, name, study.epsilon, LEAST_STEPS) for name in ATTACKS]
        with torch.no_grad():
            clean, *rest = (100 * (model(z).argmax(1) == y).float().mean().item() for z in (x, *public, *own))
        found[path.name] = clean, min(rest)
        row(path.name, *found[path.name])
    return found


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
    plot(measure(options.results), options.plot)
