"""Gives an export a folder that is written whole or not at all. A user's files are never touched."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json

SCRATCH = ".pubdef-export"
"""The end of the working folder's name. It is fixed, so that a retry finds what a killed export left."""
DRAFT = "draft"
MOVING = "moving.json"
"""Lists the draft's entries and their modification times, for as long as they are being moved."""


def _moved(place: Path) -> list[Path]:
    """What an unfinished export has put in `place`, and nobody has changed since."""
    record = place / SCRATCH / MOVING
    if not record.is_file():
        return []
    written = json.loads(record.read_bytes())
    return [entry for entry in place.iterdir() if written.get(entry.name) == entry.lstat().st_mtime_ns]


def _is_vacant(place: Path) -> bool:
    if not place.is_dir():
        return not place.exists()
    return set(place.iterdir()) <= {place / SCRATCH, *_moved(place)}


def _discard(place: Path, draft: Path) -> None:
    """Remove a draft, with the part of it that is already in `place`."""
    draft.mkdir(exist_ok=True)
    for entry in _moved(place):
        entry.rename(draft / entry.name)
    shutil.rmtree(draft)


def _fill(place: Path, draft: Path) -> None:
    """Move the draft's entries into an existing folder. The record lets a retry undo half of that."""
    entries = list(draft.iterdir())
    record = place / SCRATCH / MOVING
    write_json(record, {entry.name: entry.lstat().st_mtime_ns for entry in entries})
    for entry in entries:
        entry.rename(place / entry.name)
    record.unlink()


@contextmanager
def _drafting(place: Path) -> Iterator[Path]:
    """Yield a locked draft folder, and put its content in `place` if the block succeeds."""
    # An existing folder is filled and not replaced: it may be a mount point or the working directory.
    exists = place.exists()
    scratch = place / SCRATCH if exists else place.with_name(f".{place.name}{SCRATCH}")
    scratch.mkdir(parents=True, exist_ok=True)
    draft = scratch / DRAFT
    with FileLock(scratch / "lock", timeout=0):
        try:
            _discard(place, draft)
            draft.mkdir()
            yield draft
            if exists:
                _fill(place, draft)
            else:
                draft.rename(place)
        finally:
            _discard(place, draft)
            shutil.rmtree(scratch, ignore_errors=True)  # NFS keeps the lock's file while it is open.
    with suppress(OSError):
        scratch.rmdir()


@contextmanager
def new_folder(folder: Path, source: Path) -> Iterator[Path]:
    """Yield a draft, which becomes `folder` if the block ends well."""
    place = folder.resolve()
    if not _is_vacant(place):
        raise PubDefError(f"{folder} exists and is not an empty folder. Name a new one with -o.")
    if place.is_relative_to(source.resolve()):
        raise PubDefError(f"{folder} lies inside {source}. Name a folder outside it with -o.")
    try:
        with _drafting(place) as draft:
            yield draft
    except Timeout:
        raise PubDefError(f"Another export is writing {folder}. Name another folder with -o.") from None
    except OSError as error:
        raise PubDefError(f"{folder} cannot be written: {error.strerror}. Name another with -o.") from error
