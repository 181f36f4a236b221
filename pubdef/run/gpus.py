"""Deals one machine's GPUs out to its jobs. Snakemake only counts them, and a cluster deals its own."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

_VISIBLE = "CUDA_VISIBLE_DEVICES"
QUIET_TRIES = 20
"""How often a job tries for a GPU, twice a second, before it says that it is waiting."""


def has_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return Path("/dev/kfd").exists()  # AMD's.


def unusable() -> str | None:
    """Return a warning if this machine has a GPU driver, and torch cannot compute on its GPU."""
    if os.environ.get(_VISIBLE) == "" or not has_driver():
        return None
    command = [sys.executable, "-c", "import torch; torch.ones(2, device='cuda').sum().item()"]
    trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode == 0:
        return None
    cause = next((line for line in reversed(trial.stderr.splitlines()) if "Error" in line), "it crashed")
    return (
        f"This machine has a GPU driver, and torch cannot use it ({cause.strip()}). Its jobs "
        "run on the CPU, which is far slower. A driver before 580, or a V100, needs the CUDA 12.6 build: "
        "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
    )


def visible_gpus() -> list[str]:
    """List the devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    count = torch.cuda.device_count()  # It does not start CUDA, so the devices can still be narrowed.
    if _VISIBLE not in os.environ:
        return [str(number) for number in range(count)]
    return [name.strip() for name in os.environ[_VISIBLE].split(",")][:count]


def try_places(
    folder: Path, gpus: Sequence[str], jobs_per_gpu: int, wanted: int
) -> dict[str, BaseFileLock] | None:
    """Lock a place on each of `wanted` devices, idle ones first, and return the locks by device.

    It takes all of them or none, so that two jobs cannot deadlock.
    """
    held: dict[str, BaseFileLock] = {}
    for place in range(jobs_per_gpu):
        for gpu in gpus:
            if gpu not in held and len(held) < wanted:
                with suppress(Timeout):
                    lock = FileLock(folder / f"{digest(gpu)[:16]}-{place}", timeout=0)
                    lock.acquire()
                    held[gpu] = lock
    if len(held) == wanted:
        return held
    for place_lock in held.values():
        place_lock.release()
    return None


@cache
def occupy(wanted: int, share: int) -> dict[str, BaseFileLock]:
    """Wait for devices, and hide the others from this process. It holds them until it ends or is killed."""
    gpus = visible_gpus()
    if not gpus:
        return {}
    if wanted > len(gpus):
        raise PubDefError(f"It asks for gpus: {wanted}, and this machine has {len(gpus)}. Lower 'gpus'.")
    # This user's runs share it. Slurm numbers each allocation's devices from 0, so each has its own.
    folder = Path(tempfile.gettempdir()) / f"pubdef-gpus-{os.getuid()}-{os.environ.get('SLURM_JOB_ID', '')}"
    folder.mkdir(mode=0o700, exist_ok=True)
    tries = 0
    while True:
        held = try_places(folder, gpus, share, wanted)
        if held is not None:
            os.environ[_VISIBLE] = ",".join(held)
            return held
        tries += 1
        if tries == QUIET_TRIES:
            print("Waiting for a GPU that another job is using.", file=sys.stderr, flush=True)
        time.sleep(0.5)
