"""Each job runs in a process of its own, which reuses, resumes or computes its output.

Importing torch takes longer than a small job does, so on Linux the processes come from a fork server.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from filelock import FileLock

from pubdef.credentials import scrub
from pubdef.plan.job import Job
from pubdef.run import gpus, reuse, torchrun
from pubdef.run.results_folder import PRIVATE
from pubdef.run.scripts import call_script, script_module
from pubdef_core.errors import PubDefError, no_room
from pubdef_core.files import replacing
from pubdef_core.provenance import digest

PRELOAD_VARIABLE = "PUBDEF_PRELOAD"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LONGEST_TMPDIR = 70
"""The fork server's socket lies in the temporary folder, and a socket's path has 108 bytes at most."""
_starting = threading.Lock()
"""Starting a process polls the others, and only one thread may read a process's status."""


@dataclass(frozen=True)
class Worker:
    job: Job
    output: Path
    results: Path
    log: Path
    threads: int
    device: str
    jobs_per_gpu: int | None
    """None on a cluster, which deals out the GPUs itself."""
    forced: bool

    def _compute(self, output: Path) -> None:
        devices = self.job.cost.devices
        if devices and self.device != "cpu" and self.jobs_per_gpu:
            gpus.occupy(devices, self.jobs_per_gpu)
        if devices > 1:
            torchrun.launch(self.job, output)
        else:
            call_script(self.job, output)

    def _make(self) -> None:
        start, benchmark = time.monotonic(), Path("benchmarks", *self.log.parts[1:]).with_suffix(".tsv")
        # A killed run may leave a job of its own running. The two must not share a folder.
        with FileLock(PRIVATE / "locks" / digest(str(self.output))[:24]):
            if self.job.writes_folder:
                reuse.build(self.job, self.output, self._compute, forced=self.forced)
            else:
                self._compute(self.output)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        figures = time.monotonic() - start, megabytes, sum(os.times()[:4])
        with replacing(benchmark) as draft:
            draft.write_text("s\tmax_rss\tcpu_time\n{:.2f}\t{:.0f}\t{:.2f}\n".format(*figures))

    def main(self, environment: dict[str, str]) -> None:
        """In the job's process."""
        threading.Thread(target=_end_with_parent, daemon=True).start()
        os.chdir(self.results)
        os.environ.update(environment | dict.fromkeys(THREAD_VARIABLES, str(self.threads)))
        os.environ.update(
            PYTHONSAFEPATH="1", PUBDEF_DEVICE=self.device, PUBDEF_REUSE="" if self.forced else "scores"
        )
        sys.argv = [f"{self.job.script}.py"]  # A user's code must not parse Snakemake's options.
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(self.threads)
        with _copying_output(self.log):
            status = self._status()
        os._exit(status)  # Whatever threads a user's code has left.

    def _status(self) -> int:
        try:
            self._make()
        except KeyboardInterrupt:
            return 130
        except (Exception, SystemExit) as error:
            message = error if isinstance(error, PubDefError) else no_room(error, "it")
            print(scrub(f"Error in {self.output}: {message or traceback.format_exc()}"), file=sys.stderr)
            return 1
        return 0


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@contextmanager
def _copying_output(log: Path) -> Iterator[None]:
    """To the terminal and to `log`, with whatever a library prints from native code."""
    tee, stored_attacks = subprocess.Popen(["tee", log], stdin=subprocess.PIPE), (sys.stdout, sys.stderr)
    assert tee.stdin
    for stream in stored_attacks:
        os.dup2(tee.stdin.fileno(), stream.fileno())
    yield
    for stream in stored_attacks:
        stream.flush()
        os.close(stream.fileno())
    tee.stdin.close()
    with suppress(subprocess.TimeoutExpired):  # A process that a user's code started may hold the pipe.
        tee.wait(1)


def _start(target: Callable[..., None], arguments: tuple[Any, ...], preload: Iterable[str] | None) -> Any:
    """The first call's `preload` starts the fork server. With None, the process starts afresh."""
    forks = preload is not None and sys.platform == "linux" and len(tempfile.gettempdir()) <= LONGEST_TMPDIR
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    with _starting:
        os.environ[PRELOAD_VARIABLE] = " ".join(preload or ())
        multiprocessing.set_forkserver_preload(["pubdef.run.preload"])
        process = context.Process(target=target, args=({**os.environ}, *arguments))
        process.start()
    return process


def _probe(environment: dict[str, str], saved: dict[str, Any], results: Path, answer: Connection) -> None:
    """In a process of its own, since it runs a user's code."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(results)
    os.environ.update(environment)
    sys.argv = ["fetch_model.py"]
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(silence, stream.fileno())
    answer.send(script_module("fetch_model").unchanged(saved))
    os._exit(0)  # Whatever threads a user's code has left.


def probe(saved: dict[str, Any], results: Path, preload: Iterable[str] | None) -> list[Path]:
    """Which of the `saved` models and images come out the same when they are built again from their keys."""
    receiving, sending = multiprocessing.Pipe(duplex=False)
    process = _start(_probe, (saved, results, sending), preload)
    sending.close()
    try:
        return list(receiving.recv())
    except EOFError:  # Their jobs meet the same fault, and report it.
        return []
    finally:
        process.join()


def run(worker: Worker, preload: Iterable[str] | None) -> None:
    """Wait for a job."""
    process = _start(worker.main, (), preload)
    wait([process.sentinel])
    with _starting:
        process.join()
    if process.exitcode < 0:
        print(f"Error in {worker.output}: the job was killed. Was memory short?", file=sys.stderr)
    if process.exitcode:
        raise subprocess.CalledProcessError(process.exitcode, worker.job.script)
