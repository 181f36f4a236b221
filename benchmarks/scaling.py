"""Each stage's time and peak memory when the images grow tenfold: `python -m benchmarks.scaling`.

The figures are Snakemake's own, from `benchmarks/`. The networks are small, so that the images dominate.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import yaml

WRITE_IMAGES = """
import sys, numpy as np
from pathlib import Path
from benchmarks.bench import colour_images
path, count = Path(sys.argv[1]), int(sys.argv[2])
x, y = colour_images(path.parent, count + 500, None)
x = x.transpose(0, 2, 3, 1).copy()
np.savez(path, x_train=x, y_train=y, x_test=x[:count, :, ::-1], y_test=y[:count])
"""
"""Run apart, because a child's peak memory is never reported as less than its parent's."""


def write_study(root: Path, count: int) -> Path:
    subprocess.run([sys.executable, "-c", WRITE_IMAGES, root / "images.npz", str(count)], check=True)
    quick = {"epochs": 1, "optimizer": "adam"}
    study = {
        "data": {"npz": "images.npz", "validation_size": 500},
        "steps": 10,
        "attacks": ["mpgd"],
        "white_box": False,
        "sources": {"source": {"architecture": "convnet-2", "train": quick}},
        "training_attacks": {"copies": 1},
        "defenses": {"pubdef": {"method": "pubdef", "architecture": "convnet-2", **quick}},
    }
    (root / "study.yaml").write_text(yaml.safe_dump(study), encoding="utf-8")
    return root / "study.yaml"


def measure(count: int) -> dict[str, tuple[float, float]]:
    """For each stage's folder, its jobs' seconds in all and the largest one's megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        study, results = write_study(Path(scratch), count), Path(scratch, "results")
        options = ["--results", str(results), "--cores", "1", "--config", "device=cpu", "work_ahead=false"]
        subprocess.run([sys.executable, "-m", "pubdef.cli", "run", study, *options], check=True)
        records = results / "study/benchmarks"
        jobs = pd.concat(
            [
                pd.read_csv(file, sep="\t").assign(stage=file.relative_to(records).parts[0])
                for file in records.rglob("*.tsv")
            ]
        )
    return {str(stage): (each["s"].sum(), each["max_rss"].max()) for stage, each in jobs.groupby("stage")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="training images, and as many test images")
    images = parser.parse_args().images
    few, many = measure(images), measure(10 * images)
    print("| Folder | Seconds | Ratio | Peak MB |")
    for rule, (seconds, peak) in few.items():
        longer, higher = many[rule]
        print(
            f"| {rule} | {seconds:.1f} → {longer:.1f} | {longer / seconds:.1f} | {peak:.0f} → {higher:.0f} |"
        )
