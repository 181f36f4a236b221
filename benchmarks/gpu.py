"""The GPU tests and benchmarks: `python -m benchmarks.gpu`. They need the library, and not Snakemake."""

import subprocess
import sys

import torch

COMMANDS = (
    "pytest -q -m cuda tests/test_devices.py tests/attacks",
    "benchmarks.attacks wrn-28-10 --device cuda --precisions auto",
    "benchmarks.jobs attack epoch scoring --device cuda --architecture wrn-34-10"
    " --images 10000 --batch-size 256 --steps 10",
)

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU here.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    sys.exit(max(subprocess.run([sys.executable, "-m", *command.split()]).returncode for command in COMMANDS))
