"""A run ends with the `pubdef` command that started it, however that ends."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

VARIABLE = "PUBDEF_LIFELINE"
"""Names the reading end of a pipe. The command holds the writing end, which closes when the command ends."""

INTERRUPTED = threading.Event()
"""In Snakemake's process: whether it has been told to stop."""


def run(command: Sequence[str], environment: Mapping[str, str], seconds: float | None = None) -> int:
    """Start Snakemake, and return its status.

    A signal stops it and raises KeyboardInterrupt. After `seconds` it is stopped with TimeoutExpired.
    """
    read_end, write_end = os.pipe()
    process = subprocess.Popen(command, env={**environment, VARIABLE: str(read_end)}, pass_fds=[read_end])
    os.close(read_end)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return process.wait(seconds)
    finally:
        signal.signal(signal.SIGTERM, earlier)
        os.close(write_end)
        process.wait()


def watch() -> None:
    """In Snakemake's process: interrupt it, and end its local jobs, once the command closes the pipe.

    On an interrupt Snakemake cancels a cluster's jobs, but would only wait for its local ones.
    """

    def interrupt(*_: object) -> None:
        if not INTERRUPTED.is_set():  # A second one would cut the cancelling short.
            INTERRUPTED.set()
            raise KeyboardInterrupt

    def stop(pipe: int) -> None:
        os.read(pipe, 1)
        jobs = []
        if not INTERRUPTED.is_set():
            jobs = psutil.Process().children(recursive=True)
        os.kill(os.getpid(), signal.SIGINT)
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                job.terminate()

    pipe = os.environ.pop(VARIABLE, None)
    if pipe:
        signal.signal(signal.SIGINT, interrupt)
        threading.Thread(target=stop, args=(int(pipe),), daemon=True).start()
