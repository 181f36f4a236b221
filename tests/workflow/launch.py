"""Starts the workflow as a user does, and reads what it leaves."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress

import psutil

from pubdef.locations import WORKFLOW
from pubdef_core.provenance import file_digest
from tests import warm

PATIENCE = 1800
"""Seconds after which a run counts as hung."""
RECORDS = {".snakemake", ".pubdef", "logs", "benchmarks", "settings", ".snakemake_timestamp", "outdated"}


def start(*arguments, cwd, cold=False, install=WORKFLOW, variables=None, **options):
    """Run `python -m ARGUMENTS` from the code under `install`, in a process group of its own.

    `tests.warm` says which tests need a `cold` Python.
    """
    environment = os.environ | {"PYTHONPATH": str(install), "CUDA_VISIBLE_DEVICES": ""} | (variables or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    assert cold or install == WORKFLOW
    python = warm.COLD_PYTHON if cold else warm.python()
    command = [python, "-m", *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **options)


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def ends(process):
    """Whether a psutil process that is not our child ends by itself."""
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True


def finish(process, status=0):
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        kill_group(process)
    assert process.returncode == status, output
    return output


def start_run(study, results, *arguments, cwd=None, **options):
    results.mkdir(parents=True, exist_ok=True)
    command = ["pubdef.cli", "run", study, "--results", results, *arguments]
    return start(*command, cwd=cwd or results, **options)


def run(study, results, *arguments, status=0, **options):
    return finish(start_run(study, results, "--cores", "1", *arguments, **options), status)


def listed(output):
    """The artifacts that a dry run would make."""
    assert "Nothing to be done" in output or "This was a dry-run" in output
    return set(re.findall(r"log: logs/(.+)\.log", output))


def made(output):
    """The artifacts whose jobs a run reported as finished."""
    return set(re.findall(r"^\[\d+/\d+.*?\] (.+)", output, re.MULTILINE)) - {"all"}


def contents(folder):
    """A hash of every file of the results, apart from the records of how they were run."""
    files = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
    return {str(name): file_digest(file) for name, file in files.items() if not RECORDS & set(name.parts)}
