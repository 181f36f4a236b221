"""The changes that Snakemake cannot see by itself. Paths start at the results folder.

It reruns a job whose parameters or inputs changed, but only while it has its records and the inputs exist.
"""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from pubdef_core.artifacts import artifacts, read_stamp, revoke, write_json
from pubdef_core.errors import PubDefError
from pubdef_core.locations import STUDIES
from pubdef_core.provenance import digest
from pubdef_core.running.context import PRIVATE, Context
from pubdef_core.study.models import ModelSpec

LAST_RUN = PRIVATE / "last-run.json"
EXPIRY = PRIVATE / "expiry.json"
"""Changes whenever an artifact expires, so that the reports do too."""
REPORTS = ("report.html", "tables", "paper")
OUTDATED = "outdated"


def _read(file: Path) -> dict:
    return json.loads(file.read_bytes()) if file.exists() else {}


def origin(file: Path, results: Path) -> list[str]:
    """A study stays the same one if it moves with its results, or if they move without it."""
    return [file.stem] if file.parent == STUDIES else [os.path.relpath(file, results), str(file)]


def require_own(file: Path, results: Path) -> None:
    known = _read(results / LAST_RUN).get("origin", [])
    if not set(known) & set(origin(file, results)):
        for other in (path for name in known for path in (results / name, STUDIES / f"{name}.yaml")):
            if other.is_file():
                raise PubDefError(
                    f"{results} holds the results of {other.resolve()}, which {file} would overwrite. "
                    "Rename one of the two studies, or choose another results folder."
                )


def records_marker(results: Path, *, renew: bool) -> Path:
    """The first rule's input. It is new when Snakemake's records are, or when another workflow has run."""
    marker = Path(".snakemake/pubdef", digest(os.path.relpath(results))[:12])
    last = _read(results / LAST_RUN).get("records")
    if not marker.exists() or (renew and last != _read(marker)["records"]):
        write_json(marker, {"records": secrets.token_hex(8)})
    return marker


def changed_code(results: Path, models: Mapping[Path, ModelSpec]) -> list[Path]:
    """Of the saved models that run a user's code, those that it no longer builds as it did."""
    saved = {str(path): spec.settings() for path, spec in models.items() if (results / path).exists()}
    if not saved or not (results / "data/task").exists():
        return []
    command = [sys.executable, "-P", "-m", "pubdef_core.models.behaviour"]
    probe = subprocess.run(command, input=json.dumps(saved), cwd=results, capture_output=True, text=True)
    unchanged = json.loads(probe.stdout.splitlines()[-1]) if probe.returncode == 0 else []
    return [Path(path) for path in saved if path not in unchanged]


def expire(results: Path, changed: Sequence[Path]) -> dict:
    """Backdate what has `changed` or has lost an input, so that Snakemake finds it older than its inputs."""
    for path in changed:
        revoke(results / path)
    for folder in artifacts(results):
        stamp, timestamp = read_stamp(folder), folder / ".snakemake_timestamp"
        whole = all((results / path).exists() for path in stamp.get("inputs", ()))
        if not (whole and stamp["fingerprint"]) and (not timestamp.exists() or timestamp.stat().st_mtime > 1):
            write_json(results / EXPIRY, {"expiry": secrets.token_hex(8)})
            timestamp.touch()
            os.utime(timestamp, (1, 1))
    return _read(results / EXPIRY)


def withdraw_reports(context: Context) -> None:
    """Before a changed study's job works, the old figures move aside. It may fail, or be the only target."""
    with FileLock(PRIVATE / "last-run.lock"):
        if _read(LAST_RUN).get("study") != context.study:
            for file in [
                file for top in map(Path, REPORTS) for file in (top, *top.rglob("*")) if file.is_file()
            ]:
                file.unlink() if file.name.startswith(".") else os.renames(file, OUTDATED / file)
            for folder in filter(Path.is_dir, Path("paper").glob("*")):
                if not any(folder.iterdir()):
                    folder.rmdir()
        write_json(LAST_RUN, context.model_dump(include={"study", "origin", "records"}))
