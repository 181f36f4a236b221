"""Runs one job of the plan. Each script under `workflow_scripts` is a call to `run`."""

import gc
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from filelock import FileLock, Timeout

from pubdef_core.artifacts import complete_partial, content_digest, partial_path, publish
from pubdef_core.errors import PubDefError
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.jobs import Job
from pubdef_core.plan.whole import load_snapshot
from pubdef_core.provenance import digest
from pubdef_core.running import gpus, owner, torchrun
from pubdef_core.running.space import no_room
from pubdef_core.study.data import Task

PENDING = Path(".pubdef/pending.json")
"""The outputs that this run will make, written as it starts. It is absent where jobs may not work ahead."""
WORK_AHEAD_SECONDS = 25
SMALL_JOB = 1.5e8
"""Passes times values in an image."""


@cache
def _load(function: str) -> Callable[..., Any]:
    gc.disable()  # Importing torch makes a million objects that live for good.
    try:
        return resolve_name(function)
    finally:
        gc.freeze()
        gc.enable()


def _lock(job: Job, timeout: float = -1) -> FileLock:
    """A killed run may leave a job of its own running. The two must not share a folder."""
    return FileLock(Path(".pubdef/locks") / digest(job.output)[:24], timeout=timeout)


def _fingerprint(job: Job) -> str:
    return digest(job.recipe, [content_digest(Path(path)) for path in job.inputs])


def _arguments(job: Job) -> dict[str, Any]:
    """The plan knows the task only as the folder that will describe it."""
    arguments = dict(job.arguments)
    if "task" in arguments:
        arguments["task"] = Task.model_validate_json((arguments["task"] / "task.json").read_bytes())
    return arguments


def _work(function: str, job: Job, folder: Path) -> None:
    gpus.occupy(job.cost.gpus)
    if job.cost.gpus > 1:
        torchrun.launch(job.cost.gpus)
    else:
        _load(function)(folder, **_arguments(job))


def _is_small(plan: Plan, job: Job) -> bool:
    return job.cost.gpus == 1 and job.cost.passes * plan.pixels <= SMALL_JOB


def _work_ahead(function: str, plan: Plan, done: Job, deadline: float) -> None:
    """Importing torch takes longer than a small job does, so a process that has paid for it does some more.

    It leaves them as finished `.partial` folders, which their own jobs then only rename.
    """
    if not PENDING.exists():
        return
    pending, started = set(json.loads(PENDING.read_bytes())), PENDING.stat().st_mtime

    def is_final(path: str) -> bool:
        return Path(path).exists() and (path not in pending or Path(path).stat().st_ctime > started)

    for job in plan.jobs.values():
        if job.rule != done.rule or job.output not in pending:
            continue
        if time.monotonic() > deadline or owner.is_superseded(Path()):
            return
        if (
            _is_small(plan, job)
            and not is_final(job.output)
            and all(map(is_final, [*job.inputs, *job.after]))
        ):
            with suppress(Timeout), _lock(job, timeout=0):
                if not is_final(job.output):
                    complete_partial(Path(job.output), _fingerprint(job), partial(_work, function, job))


def _build(function: str, plan: Plan, job: Job) -> None:
    output, deadline = Path(job.output), time.monotonic() + WORK_AHEAD_SECONDS
    with _lock(job):
        complete_partial(output, _fingerprint(job), partial(_work, function, job))
        with owner.unchanging(Path()):
            if owner.is_superseded(Path()):
                return  # The later run's Snakemake would delete the output. Its own job renames it.
            publish(output)
    if "torch" in sys.modules and _is_small(plan, job):
        # A failure there belongs to the other job, which will meet it and report it.
        with suppress(Exception):
            _work_ahead(function, plan, job, deadline)


def run(function: str, *, folder: bool = True) -> None:
    """Make the output named on the command line by calling `function`, given as "module:name".

    It is passed the folder to fill and the job's arguments. A job that writes plain files (`folder=False`)
    is passed its output's path, and answers for replacing its files whole.
    """
    output = sys.argv[1]
    try:
        plan = load_snapshot(Path())
        job = plan.jobs[output]
        if torchrun.is_worker():
            torchrun.end_with_job()
            _load(function)(partial_path(Path(output)), **_arguments(job))
        elif folder:
            _build(function, plan, job)
        else:
            with _lock(job):
                _work(function, job, Path(output))
    except PubDefError as error:
        sys.exit(f"Error in {output}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if not (message := no_room(error, "it")):
            raise
        sys.exit(f"Error in {output}: {message}")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Unloading torch takes half a second, and everything is on disk.
