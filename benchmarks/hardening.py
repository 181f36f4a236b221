"""The default hardening against plain adversarial training, from three seeds each.

    python -m benchmarks.hardening results/clothing --cores 2

The folder is that of a finished `pubdef audit --harden`. A study beside it adds the baseline and the seeds,
and takes over the sources and attacks that are there. Further options go to `pubdef run`.
"""

import argparse
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from benchmarks.bench import row
from pubdef.audit.recipe import ALTERNATIVES, HARDENED
from pubdef.audit.study_file import as_text

BASELINE = "adversarial"
SEEDS = 3
OURS = ("smooth_relus", "teacher_share", "balanced")
"""The keys by which the default differs from plain adversarial training."""
DEARER = 1.25
"""What an epoch of the default costs, against one of the baseline. The baseline gets that many more."""


def with_baseline(study: dict[str, Any]) -> dict[str, Any]:
    defenses = {name: keys for name, keys in study["defenses"].items() if name not in ALTERNATIVES}
    plain = {key: value for key, value in defenses[HARDENED].items() if key not in OURS}
    epochs = math.ceil(DEARER * plain["epochs"])
    defenses[BASELINE] = plain | {"epochs": epochs, "validate_every": epochs}
    return study | {"defenses": defenses, "repeats": {HARDENED: SEEDS, BASELINE: SEEDS}}


def minutes(results: Path, defense: str) -> float:
    return pd.read_csv(results / "benchmarks/defenses" / f"{defense}.tsv", sep="\t")["cpu_time"].sum() / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("audit", type=Path)
    options, further = parser.parse_known_args()
    audit = options.audit.resolve()
    results = audit.with_name(f"{audit.name}-seeds")
    study = with_baseline(yaml.safe_load((audit / f"{audit.name}.yaml").read_bytes()))
    file = results / f"{results.name}.yaml"
    results.mkdir(exist_ok=True)
    file.write_text(as_text(study, file), encoding="utf-8")
    command = [sys.executable, "-m", "pubdef.cli", "run", file, "--results", audit.parent, *further]
    subprocess.run(command, check=True)

    row("model", "clean", "worst", "white box", "CPU-minutes")
    for found in pd.read_csv(results / "tables/summary.csv").itertuples():
        trained_in = audit if found.defense == HARDENED else results
        row(found.defense, found.clean, found.worst, found.white_box, minutes(trained_in, found.defense))


if __name__ == "__main__":
    main()
