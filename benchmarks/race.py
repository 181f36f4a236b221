"""`search: race` against a plain torchattacks loop, and against the full grid.

python -m benchmarks.race time                   # benchmarks/studies/race.yaml, on one core
python -m benchmarks.race replay results/demo    # 200 orders, from a full study's predictions
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

from benchmarks.attacks import peers
from benchmarks.bench import row, timed, use_device
from pubdef.inputs.data.splits import interleave
from pubdef.study.ladder import race_rounds
from pubdef_core import load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import to_float
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.significance import clearly_above

STUDY = Path(__file__).parent / "studies/race.yaml"
BASELINE_IMAGES = 50
ORDERS = 200


def _going_on(correct: np.ndarray, running: list[int], kept: int) -> list[int]:
    lowest = sorted(running, key=lambda cell: correct[cell].mean())[:kept]
    return [cell for cell in lowest if not clearly_above(correct[cell], correct[lowest[0]], len(running))]


def replay(results: Path) -> None:
    row("Defense", "Mean gap", "95% of orders", "Largest", "Times fewer attacked images")
    for path in sorted(results.glob("predictions/test/*.zarr")):
        scores, gaps, costs = Predictions(path), [], []
        cells, count = scores.transfer_cells(), len(scores.labels)
        for seed in range(ORDERS):
            order = np.random.default_rng(seed).permutation(count)
            order = order[interleave(scores.labels[order])]
            running = cells
            cost = 0
            for race_round in race_rounds(count, len(cells)):
                cost += len(running) * race_round.images
                running = _going_on(scores.correct[:, order[: race_round.images]], running, race_round.kept)
            gaps.append(min(map(scores.accuracy, running)) - min(map(scores.accuracy, cells)))
            costs.append(len(cells) * count / (cost + len(running) * count))
        row(path.stem, np.mean(gaps), np.quantile(gaps, 0.95), max(gaps), np.mean(costs))


def _run(study: Path, scratch: str) -> tuple[float, float]:
    """Seconds, and the worst case."""
    start, command = time.monotonic(), [sys.executable, "-m", "pubdef.cli", "run", str(study)]
    subprocess.run([*command, "--results", scratch, "--cores", "1"], check=True, capture_output=True)
    return time.monotonic() - start, pd.read_csv(f"{scratch}/race/tables/summary.csv")["worst"][0]


def _baseline(results: Path) -> float:
    """The seconds of attacking and scoring every cell, timed on a few images and scaled."""
    device, store, study = (
        use_device("cpu"),
        ImageStore(results / "data/test.zarr"),
        yaml.safe_load(STUDY.read_bytes()),
    )
    x, y = to_float(store.read(0)[:BASELINE_IMAGES], device), torch.from_numpy(store.labels[:BASELINE_IMAGES])
    target = load_model(results / "defenses/resnet32").requires_grad_(False)
    sources = [load_model(results / "models" / name) for name in study["sources"]]
    cells = [
        peers(name, s, study["steps"], device)["torchattacks"] for s in sources for name in study["attacks"]
    ]
    return timed(lambda: [target(cell(x, y).detach()) for cell in cells], device)[0] * len(store) / len(x)


def compare() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (study := Path(scratch, "race.yaml")).write_text(f"extends: {STUDY}\n")
        raced, baseline = _run(study, scratch), _baseline(Path(scratch, "race"))
        row("Search", "Seconds", "Worst case")
        row("torchattacks", baseline, "")
        row("race", *raced)
        study.write_text(f"extends: {STUDY}\nsearch: all\n")
        row("all, after the race", *_run(study, scratch))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("time", "replay"))
    parser.add_argument("results", type=Path, nargs="?", default=Path("results/demo"))
    options = parser.parse_args()
    compare() if options.what == "time" else replay(options.results)
