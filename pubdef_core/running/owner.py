"""One run at a time owns a results folder. Another takes over only when that one is certainly dead."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from pubdef_core.artifacts import write_json
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

RECORD = Path(".pubdef/owner.json")
RUN_VARIABLE = "PUBDEF_RUN"
"""Tells a job which run started it."""
_GUARD = Path(".pubdef/owner.lock")
_SNAKEMAKE_LOCKS = ".snakemake/locks/*.lock"
_PROC = Path("/proc")


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with its number. None if it has ended."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if psutil.LINUX:  # Ticks since boot, which setting the clock does not move.
            return (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        return str(process.create_time())
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return None


@dataclass(frozen=True)
class Owner:
    host: str
    boot: str
    namespace: str
    """Containers may share a host's name and boot, and still not see one another's processes."""
    pid: int
    started: str | None

    @classmethod
    def here(cls, pid: int) -> "Owner":
        boot = (_PROC / "sys/kernel/random/boot_id").read_text().strip() if psutil.LINUX else ""
        namespace = str((_PROC / "self/ns/pid").readlink()) if psutil.LINUX else ""
        return cls(socket.gethostname(), boot, namespace, pid, _start_time(pid))

    @classmethod
    def of(cls, results: Path) -> "Owner | None":
        try:
            return cls(**json.loads((results / RECORD).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    @property
    def token(self) -> str:
        return digest(asdict(self))[:24]

    def is_alive(self) -> bool | None:
        """None where this machine cannot tell."""
        seen = Owner.here(self.pid)
        if seen.host != self.host or (seen.boot == self.boot and seen.namespace != self.namespace):
            return None
        return seen == self


def claim(results: Path) -> Owner:
    """Make this process the owner, and clear the locks that a dead one left."""
    with FileLock(results / _GUARD):
        previous, me = Owner.of(results), Owner.here(os.getpid())
        alive = previous != me and previous.is_alive() if previous else None
        if previous and alive:
            raise PubDefError(
                f"Another run is using {results}: process {previous.pid} on this machine. "
                "Wait for it, stop it, or choose another results folder."
            )
        locks = list(results.glob(_SNAKEMAKE_LOCKS))
        if locks and alive is None:
            who = f"process {previous.pid} on {previous.host}" if previous else "an unknown process"
            raise PubDefError(
                f"{results} is locked by {who}, and this machine cannot tell whether that still runs. "
                "If it has ended, run the same command once with --unlock, and then without."
            )
        for lock in locks:
            lock.unlink()
        write_json(results / RECORD, asdict(me))
    return me


def is_superseded(results: Path) -> bool:
    """Whether this is a job that outlived its run, in a folder that another run has taken over."""
    owner = Owner.of(results)
    return owner is not None and os.environ.get(RUN_VARIABLE, owner.token) != owner.token


@contextmanager
def unchanging(results: Path) -> Iterator[None]:
    """No run takes over during this block."""
    with FileLock(results / _GUARD):
        yield
