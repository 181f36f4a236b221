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
from pubdef.run.results_folder import KEYS_AT_FAULT, PRIVATE
from pubdef.run.scripts import call_script, script_module
from pubdef_core.errors import PubDefError, keys_behind, no_room
from pubdef_core.files import replacing, write_json
from pubdef_core.provenance import digest

PRELOAD_VARIABLE = "PUBDEF_PRELOAD"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LONGEST_TMPDIR = 70
"""The fork server's socket lies in the temporary folder, and a socket's path has 108 bytes at most."""
_starting = threading.Lock()
"""Starting a process polls the others, and only one thread may read a process's status."""


@dataclass(frozen=True)
class Worker:
    """One job, and all that its process needs to know."""

    job: Job
    output: Path
    results: Path
    log: Path
    threads: int
    device: str
    jobs_per_gpu: int | None
    """None on a cluster, which deals out the GPUs itself."""
    forced: bool
    """Whether the user asked to compute it anew."""

    def _compute(self, output: Path) -> None:
        devices = self.job.cost.devices
        if devices and self.device != "cpu" and self.jobs_per_gpu:
            gpus.occupy(devices, self.jobs_per_gpu)
        if devices > 1:
            torchrun.launch(self.job, output)
        else:
            call_script(self.job, output)

    def _make(self) -> None:
        start = time.monotonic()
        # A killed run may leave a job of its own running. The two must not share a folder.
        with FileLock(PRIVATE / "locks" / digest(str(self.output))[:24]):
            if self.job.writes_folder:
                reuse.build(self.job, self.output, self._compute, forced=self.forced)
            else:
                self._compute(self.output)
        benchmark = Path("benchmarks", *self.log.parts[1:]).with_suffix(".tsv")
        _write_benchmark(benchmark, time.monotonic() - start)

    def main(self, environment: dict[str, str]) -> None:
        """Set up the job's own process, run the job, and exit with its status."""
        threading.Thread(target=_end_with_parent, daemon=True).start()
        os.chdir(self.results)
        os.environ.update(environment | dict.fromkeys(THREAD_VARIABLES, str(self.threads)))
        os.environ["PYTHONSAFEPATH"] = "1"
        os.environ["PUBDEF_DEVICE"] = self.device
        os.environ["PUBDEF_REUSE"] = "" if self.forced else "scores"  # For the cache of predictions.
        sys.argv = [f"{self.job.script}.py"]  # A user's code must not parse Snakemake's options.
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(self.threads)
        with _copying_output(self.log):
            status = self._status()
        os._exit(status)  # A plain exit would wait for any threads that a user's code has left.

    def _status(self) -> int:
        """Run the job, print any error, and return the exit status."""
        try:
            self._make()
        except KeyboardInterrupt:
            return 130
        except PubDefError as error:
            message = str(error)
            with suppress(OSError):  # The message matters more.
                write_json(KEYS_AT_FAULT, keys_behind(error))
        except (Exception, SystemExit) as error:
            message = no_room(error, "it") or traceback.format_exc()
        else:
            return 0
        print(scrub(f"Error in {self.output}: {message}"), file=sys.stderr)
        return 1


def _write_benchmark(file: Path, seconds: float) -> None:
    """Record this process's time and memory, in the columns of Snakemake's own benchmark files."""
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    if sys.platform == "darwin":  # It counts bytes, where Linux counts kilobytes.
        megabytes /= 2**10
    cpu_seconds = sum(os.times()[:4])
    with replacing(file) as draft:
        draft.write_text(f"s\tmax_rss\tcpu_time\n{seconds:.2f}\t{megabytes:.0f}\t{cpu_seconds:.2f}\n")


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@contextmanager
def _copying_output(log: Path) -> Iterator[None]:
    """Send all output both to the terminal and to `log`, even what a library prints from native code."""
    tee = subprocess.Popen(["tee", log], stdin=subprocess.PIPE)
    assert tee.stdin
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        os.dup2(tee.stdin.fileno(), stream.fileno())
    yield
    for stream in streams:
        stream.flush()
        os.close(stream.fileno())
    tee.stdin.close()
    with suppress(subprocess.TimeoutExpired):  # A process that a user's code started may hold the pipe.
        tee.wait(1)


def _start(target: Callable[..., None], arguments: tuple[Any, ...], preload: Iterable[str] | None) -> Any:
    """Call `target` in a new process, with this one's environment as its first argument.

    The first call starts the fork server, which imports `preload`. With None, the process starts afresh.
    """
    forks = preload is not None and sys.platform == "linux" and len(tempfile.gettempdir()) <= LONGEST_TMPDIR
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    with _starting:
        os.environ[PRELOAD_VARIABLE] = " ".join(preload or ())
        multiprocessing.set_forkserver_preload(["pubdef.run.preload"])
        process = context.Process(target=target, args=({**os.environ}, *arguments))
        process.start()
    return process


def _probe(environment: dict[str, str], saved: dict[str, Any], results: Path, answer: Connection) -> None:
    """Send the answer to `probe`, from a process of its own, since this runs a user's code."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(results)
    os.environ.update(environment)
    sys.argv = ["fetch_model.py"]
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(silence, stream.fileno())
    answer.send(script_module("fetch_model").unchanged(saved))
    os._exit(0)  # A plain exit would wait for any threads that a user's code has left.


def probe(saved: dict[str, Any], results: Path, preload: Iterable[str] | None) -> list[Path]:
    """Build the `saved` models and images again from their keys, and list those that come out the same."""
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
    """Run a job in a new process, and wait for it. Raise an error if it fails."""
    process = _start(worker.main, (), preload)
    wait([process.sentinel])
    with _starting:
        process.join()
    if process.exitcode < 0:
        print(f"Error in {worker.output}: the job was killed, perhaps for lack of memory.", file=sys.stderr)
    if process.exitcode:
        raise subprocess.CalledProcessError(process.exitcode, worker.job.script)
