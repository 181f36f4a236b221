"""A run ends with the `pubdef` command that started it, however that ends."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

VARIABLE = "PUBDEF_LIFELINE"
"""The reading end of a pipe. The command holds the other."""


INTERRUPTED = threading.Event()
"""In Snakemake's process: whether it has been told to stop."""


def run(command: Sequence[str], environment: Mapping[str, str], seconds: float | None = None) -> int:
    """Start Snakemake, and return its status.

    A signal raises KeyboardInterrupt, and the end of the `seconds` TimeoutExpired, once it has stopped.
    """
    decoding, writing = os.pipe()
    process = subprocess.Popen(command, env={**environment, VARIABLE: str(decoding)}, pass_fds=[decoding])
    os.close(decoding)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return process.wait(seconds)
    finally:
        signal.signal(signal.SIGTERM, earlier)
        os.close(writing)
        process.wait()


def watch() -> None:
    """In Snakemake's process. On an interrupt it cancels a cluster's jobs, and only waits for its own."""

    def interrupt(*_: object) -> None:
        if not INTERRUPTED.is_set():  # A second one would cut the cancelling short.
            INTERRUPTED.set()
            raise KeyboardInterrupt

    def stop(pipe: int) -> None:
        os.read(pipe, 1)
        jobs = [] if INTERRUPTED.is_set() else psutil.Process().children(recursive=True)
        os.kill(os.getpid(), signal.SIGINT)
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                job.terminate()

    if pipe := os.environ.pop(VARIABLE, None):
        signal.signal(signal.SIGINT, interrupt)
        threading.Thread(target=stop, args=(int(pipe),), daemon=True).start()
