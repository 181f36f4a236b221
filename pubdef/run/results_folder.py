"""Who owns a results folder, and what a run sets aside before its first job."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pubdef import artifacts
from pubdef.locations import STUDIES
from pubdef.report.console import VERDICT
from pubdef.report.file_names import TABLE_FILES
from pubdef_core.errors import PubDefError
from pubdef_core.files import partial_path, replacing

PRIVATE = Path(".pubdef")
"""Locks and kept predictions. It can be deleted between runs."""
KEPT = PRIVATE / "kept"
"""Hard links to the artifacts that a run began with, since Snakemake deletes an output before its job."""
LAST_RUN = PRIVATE / "last-run.json"
GATE = PRIVATE / "gate.json"
"""The threshold that the latest run was given, by whatever route."""
SIGNS = (PRIVATE, Path("settings/data"), Path("data/task", artifacts.STAMP))
"""Any of them shows that a run, or a dry run, has made the folder."""
UNREMARKABLE = (".snakemake", ".DS_Store")


def last_run(results: Path) -> dict[str, Any]:
    return json.loads((results / LAST_RUN).read_bytes()) if (results / LAST_RUN).exists() else {}


def origin(file: Path, results: Path) -> list[str]:
    """A study stays the same one if it moves with its results, or if they move without it."""
    return [file.stem] if file.parent == STUDIES else [os.path.relpath(file, results), str(file)]


def _require_made_by_us(file: Path, results: Path) -> None:
    """A run overwrites, moves and deletes in its folder, so that must hold nothing else to begin with."""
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
    _require_made_by_us(file, results)
    known = last_run(results).get("origin", [])
    if not set(known) & set(origin(file, results)):
        for other in (path for name in known for path in (results / name, STUDIES / f"{name}.yaml")):
            if other.is_file():
                raise PubDefError(
                    f"{results} holds the results of {other.resolve()}, which {file} would overwrite. "
                    "Rename one of the two studies, or choose another results folder."
                )


def lock(results: Path, name: str) -> AbstractContextManager[object]:
    """It ends with this process, however that ends. A run that was just killed takes a moment to let go."""
    try:
        return FileLock(results / PRIVATE / f"{name}.lock", timeout=5).acquire()
    except Timeout:
        raise PubDefError(
            f"Another run is using {results}. Wait for it, stop it, or choose another results folder."
        ) from None


def _reports(results: Path) -> Iterator[Path]:
    """The files with figures that we wrote. A user's own rules may have put others beside them."""
    yield from results.glob("report.html")
    yield from (file for file in results.glob("tables/*") if file.name in TABLE_FILES)
    for stamp in results.glob(f"paper/*/{artifacts.STAMP}"):
        yield from filter(Path.is_file, stamp.parent.rglob("*"))


def withdraw_reports(results: Path) -> None:
    """Old figures move to `outdated/`, since the run that replaces them may fail or have another target."""
    for file in sorted(_reports(results)):
        os.renames(file, results / "outdated" / file.relative_to(results))


def is_provisional(results: Path) -> bool:
    file = results / VERDICT
    return file.exists() and bool(json.loads(file.read_bytes()).get("provisional"))


def show_report(folder: Path, results: Path) -> None:
    """Copy a provisional report into the results. Its files keep their times, so none looks newly made."""
    verdict = folder / VERDICT
    others = [file for file in (folder / "report.html", *folder.glob("tables/*")) if file != verdict]
    for file in (verdict, *others):
        with replacing(results / file.relative_to(folder)) as draft:
            shutil.copy2(file, draft)


def keep_outputs(results: Path, expired: Collection[Path]) -> None:
    """A job takes its own back if its fingerprint has not changed. That proves nothing of `expired` ones."""
    release_kept(results)
    for path in expired:
        for earlier in filter(artifacts.is_whole, (results / KEPT / path, partial_path(results / path))):
            artifacts.remove(earlier)
    for path in (folder.relative_to(results) for folder in artifacts.artifacts(results)):
        if path not in expired:
            artifacts.remove(results / KEPT / path)  # A killed run may have left half of it.
            artifacts.link_tree(results / path, results / KEPT / path, stamped=True)


def release_kept(results: Path) -> None:
    """What Snakemake deleted for a job that never finished stays for the next run, unless it is damaged."""
    for kept in list(artifacts.artifacts(results / KEPT)):
        if (results / kept.relative_to(results / KEPT)).exists() or not artifacts.is_intact(kept):
            artifacts.remove(kept)
