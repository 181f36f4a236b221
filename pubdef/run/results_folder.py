"""Who owns a results folder, and what a run sets aside in it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypedDict

from filelock import FileLock, Timeout

from pubdef import artifacts
from pubdef.locations import STUDIES
from pubdef.report.console import VERDICT
from pubdef.report.file_names import TABLE_FILES
from pubdef_core.errors import PubDefError
from pubdef_core.files import partial_path, replacing

PRIVATE = Path(".pubdef")
"""Holds locks, records and cached predictions. It can be deleted between runs."""
KEPT = PRIVATE / "kept"
"""Hard links to the outputs of the jobs that are about to run, since Snakemake deletes those first."""
LAST_RUN = PRIVATE / "last-run.json"
GATE = PRIVATE / "gate.json"
"""The threshold that the latest run was given, by whatever route."""
KEYS_AT_FAULT = PRIVATE / "keys-at-fault.json"
"""The study's keys that the error of the latest failed job names."""
SIGNS = (PRIVATE, Path("settings/data"), Path("data/task", artifacts.STAMP))
"""Any of them shows that a run, or a dry run, has made the folder."""
UNREMARKABLE = (".snakemake", ".DS_Store")
"""A folder with nothing but these counts as empty."""


class LastRun(TypedDict, total=False):
    study: str
    """A hash of the study and its data."""
    origin: list[str]
    """What `origin` gave for the study's file."""
    started: str
    """A token by which a cluster's job can tell that a later run has taken over."""


def last_run(results: Path) -> LastRun:
    """Return the record of the latest run in a folder, which is empty if there was none."""
    if not (results / LAST_RUN).exists():
        return {}
    return json.loads((results / LAST_RUN).read_bytes())


def origin(file: Path, results: Path) -> list[str]:
    """List the names by which a results folder knows its study.

    The relative path still fits if both move together, and the absolute one if only the results move.
    """
    if file.parent == STUDIES:
        return [file.stem]
    return [os.path.relpath(file, results), str(file)]


def _require_made_by_us(file: Path, results: Path) -> None:
    """Refuse a folder of someone else's files, since a run overwrites, moves and deletes in its folder."""
    if not results.is_dir() or any((results / sign).exists() for sign in SIGNS):
        return
    found = sorted(
        entry.name for entry in results.iterdir() if entry.name not in UNREMARKABLE and entry != file
    )
    if found:
        raise PubDefError(
            f"{results} holds files that PubDef did not make, such as {found[0]}, and the results would go "
            "there. Choose another results folder."
        )


def require_own(file: Path, results: Path) -> None:
    """Refuse a results folder that PubDef did not make, or that belongs to another study's file."""
    _require_made_by_us(file, results)
    known = last_run(results).get("origin", [])
    if set(known) & set(origin(file, results)):
        return
    for name in known:
        for other in (results / name, STUDIES / f"{name}.yaml"):
            if other.is_file():
                raise PubDefError(
                    f"{results} holds the results of {other.resolve()}, which {file} would overwrite. "
                    "Rename one of the two studies, or choose another results folder."
                )


def lock(results: Path, name: str) -> AbstractContextManager[object]:
    """Take a lock, which ends with this process. Wait a moment for a run that was just killed to let go."""
    try:
        return FileLock(results / PRIVATE / f"{name}.lock", timeout=5).acquire()
    except Timeout:
        raise PubDefError(
            f"Another run is using {results}. Wait for it, stop it, or choose another results folder."
        ) from None


def take_keys_at_fault(results: Path) -> list[str]:
    """Return the keys that a failed job has recorded, and delete that record."""
    file = results / KEYS_AT_FAULT
    if not file.exists():
        return []
    keys = json.loads(file.read_bytes())
    file.unlink()
    return keys


def _reports(results: Path) -> Iterator[Path]:
    """Yield the page, tables and plots that we wrote. A user's own rules may have put others beside them."""
    yield from results.glob("report.html")
    yield from (file for file in results.glob("tables/*") if file.name in TABLE_FILES)
    for stamp in results.glob(f"paper/*/{artifacts.STAMP}"):
        yield from filter(Path.is_file, stamp.parent.rglob("*"))


def withdraw_reports(results: Path) -> None:
    """Move the reports to `outdated/`, since the run that replaces them may fail or have another target."""
    for file in sorted(_reports(results)):
        os.renames(file, results / "outdated" / file.relative_to(results))


def is_provisional(results: Path) -> bool:
    """Whether the results hold the verdict of a search that has not ended."""
    file = results / VERDICT
    return file.exists() and bool(json.loads(file.read_bytes()).get("provisional"))


def show_report(folder: Path, results: Path) -> None:
    """Copy a provisional report into the results. Its files keep their times, so none looks newly made."""
    verdict = folder / VERDICT
    others = [file for file in (folder / "report.html", *folder.glob("tables/*")) if file != verdict]
    for file in (verdict, *others):
        with replacing(results / file.relative_to(folder)) as draft:
            shutil.copy2(file, draft)


def keep_output(results: Path, output: Path) -> None:
    """Hard-link a finished output aside, so that its job can take it back after Snakemake deletes it."""
    if artifacts.is_whole(results / output):
        artifacts.remove(results / KEPT / output)  # A killed run may have left half of it.
        artifacts.link_tree(results / output, results / KEPT / output, stamped=True)


def discard_copies(results: Path, output: Path) -> None:
    """Delete the finished copies of an output that its job would otherwise take back."""
    for copy in (results / KEPT / output, partial_path(results / output)):
        if artifacts.is_whole(copy):
            artifacts.remove(copy)


def release_kept(results: Path) -> None:
    """Delete what `keep_output` has linked, except an intact copy of an output that is gone.

    Such a copy belongs to a job that never finished, and the next run may take it back.
    """
    for kept in list(artifacts.whole_under(results / KEPT)):
        output = results / kept.relative_to(results / KEPT)
        if output.exists() or not artifacts.is_intact(kept):
            artifacts.remove(kept)
