"""The CUDA tests, two benchmarks and a cut of `cifar10-small`, in ten minutes and with no network.

    python -m benchmarks.bundle --have PACKAGES.txt   # once, where there is a network
    python -m benchmarks.gpu                          # in a copy of the checkout, with its .bundle/
    python -m benchmarks.gpu --device cpu             # a rehearsal, with smaller networks

This file imports no package, since some come from the bundle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
BUNDLE = CHECKOUT / ".bundle"
CUT = CHECKOUT / "benchmarks/studies/cifar10-cut.yaml"
SECONDS = 570

TESTS = "tests/test_devices.py tests/attacks"
STAGES = {
    "cuda": [
        f"pytest -q -m cuda {TESTS}",
        "benchmarks.attacks wrn-28-10 --device cuda --precisions auto",
        "benchmarks.jobs attack epoch scoring --device cuda --architecture wrn-34-10"
        " --images 10000 --batch-size 256 --steps 10",
    ],
    "cpu": [
        f"pytest -q -k meta {TESTS}",
        "benchmarks.attacks convnet-3 --precisions auto --repeats 1",
        "benchmarks.jobs attack epoch scoring --architecture convnet-3 --images 500 --steps 10 --repeats 1",
    ],
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=STAGES, default="cuda")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "results")
    options, began = parser.parse_args(), time.monotonic()
    if not BUNDLE.is_dir():
        sys.exit(f"There is no {BUNDLE}. Make it with `python -m benchmarks.bundle`.")

    with tempfile.TemporaryDirectory() as site:
        paths = {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{site}", "PUBDEF_CACHE": str(BUNDLE / "cache")}
        environment = os.environ | paths | {"PYTHONUNBUFFERED": "1"}

        def succeeds(*words: object) -> bool:
            command, start = [sys.executable, *map(str, words)], time.monotonic()
            print("==", *command[1:8], flush=True)
            try:
                left = max(1, began + SECONDS - start)
                status = subprocess.run(command, cwd=CHECKOUT, env=environment, timeout=left).returncode
            except subprocess.TimeoutExpired:
                status = -1
            print(f"== status {status} after {time.monotonic() - start:.0f} s", flush=True)
            return status == 0

        install = "-m pip install --quiet --no-index --no-deps --target"
        if (wheels := sorted(BUNDLE.glob("wheels/*.whl"))) and not succeeds(*install.split(), site, *wheels):
            return 1
        if not succeeds(
            "-c", f"import torch; print(torch.__version__, torch.ones(1, device='{options.device}'))"
        ):
            return 1
        study = ["pubdef.cli", "run", CUT, "--results", options.results.resolve()]
        study += ["--config", f"device={options.device}", "jobs_per_gpu=8"]
        # A stage that fails does not stop the others, since a GPU's time is scarce.
        passed = [succeeds("-m", *study), *(succeeds("-m", *line.split()) for line in STAGES[options.device])]
    print(f"{sum(passed)} of {len(passed)} stages passed in {time.monotonic() - began:.0f} s.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
