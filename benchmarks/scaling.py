"""Each stage's time and peak memory when the images grow tenfold: `python -m benchmarks.scaling`.

Every job is a process of its own, as under Snakemake. The networks are small, so that the images dominate.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml

from pubdef_core.locations import WORKFLOW
from pubdef_core.plan.whole import plan_file, save_snapshot

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PUBDEF_DEVICE": "cpu", "PYTHONSAFEPATH": "1"}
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
    """For each rule, its jobs' CPU seconds in all and the largest one's megabytes."""
    jobs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_file(write_study(Path(scratch), count))
        save_snapshot(plan, Path(scratch))
        needed = {job.output for job in plan.needed(plan.targets["all"])}
        for job in (job for job in plan.jobs.values() if job.output in needed):
            command = [sys.executable, str(WORKFLOW / "workflow_scripts" / f"{job.rule}.py"), job.output]
            with subprocess.Popen(command, cwd=scratch, env=os.environ | ENVIRONMENT) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{job.output} failed.")
            jobs[job.rule].append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6))
    return {rule: (np.sum(used, 0)[0], np.max(used, 0)[1]) for rule, used in jobs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="training images, and as many test images")
    images = parser.parse_args().images
    few, many = measure(images), measure(10 * images)
    print("| Rule | Seconds | Ratio | Peak MB |")
    for rule, (seconds, peak) in few.items():
        longer, higher = many[rule]
        print(
            f"| {rule} | {seconds:.1f} → {longer:.1f} | {longer / seconds:.1f} | {peak:.0f} → {higher:.0f} |"
        )
