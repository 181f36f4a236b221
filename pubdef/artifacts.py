"""The folder that a job writes. It is built as `<output>.partial`, and renamed when it is whole."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

from pubdef_core.errors import DamagedArtifactError
from pubdef_core.files import link_file, partial_path, write_json
from pubdef_core.provenance import digest, file_digest

STAMP = ".job.json"
"""The file in an artifact that holds its `Stamp`."""
EARLIER = "earlier"
"""The folder in an audit's results that holds the verdicts and trained models of earlier audits."""
_SNAKEMAKE_MARK = ".snakemake_timestamp"


class Stamp(TypedDict, total=False):
    fingerprint: str
    """A hash of the job's settings and of its inputs' content."""
    content: str
    """A hash of the artifact's files. It is written last, so only a whole artifact has it."""


def read_stamp(folder: Path) -> Stamp:
    """Return the folder's stamp, which is empty if it is missing or unreadable."""
    stamp: Stamp = {}
    try:
        stamp.update(json.loads((folder / STAMP).read_bytes()))
    except (OSError, ValueError):
        return {}
    return stamp


def is_whole(folder: Path, fingerprint: str | None = None) -> bool:
    """Whether a job has finished this folder, and did so with `fingerprint` if one is given."""
    stamp = read_stamp(folder)
    return "content" in stamp and fingerprint in (None, stamp["fingerprint"])


def content_digest(artifact: Path) -> str:
    """Return the hash of a file, or the one that a folder's stamp records."""
    if artifact.is_file():
        return file_digest(artifact)
    stamp = read_stamp(artifact)
    if "content" not in stamp:
        raise DamagedArtifactError(artifact, f"{STAMP} is missing or unreadable")
    return stamp["content"]


def hash_files(folder: Path) -> str:
    """Read every file of an artifact, and return one hash of their names and bytes."""
    digests = {}
    for file in folder.rglob("*"):
        if file.is_file() and file.name not in (STAMP, _SNAKEMAKE_MARK):
            digests[file.relative_to(folder).as_posix()] = file_digest(file)
    return digest(digests)


def is_intact(folder: Path) -> bool:
    """Whether the files are still those that the stamp records."""
    return hash_files(folder) == content_digest(folder)


def whole_under(top: Path) -> Iterator[Path]:
    """Yield the whole artifacts anywhere under a folder."""
    for parent, folders, files in os.walk(top):
        if STAMP in files:
            folders.clear()
            if is_whole(Path(parent)):
                yield Path(parent)


def complete_partial(output: Path, stamp: Stamp, work: Callable[[Path], object]) -> None:
    """Have `work` fill `<output>.partial`, unless that is whole already.

    `work` finds there whatever an interrupted call with the same fingerprint left.
    """
    partial = partial_path(output)
    if is_whole(partial, stamp["fingerprint"]):
        return
    if read_stamp(partial).get("fingerprint") != stamp["fingerprint"]:
        remove(partial)
        write_json(partial / STAMP, stamp)
    work(partial)
    killed_writes = [file for file in partial.rglob("*.partial") if file.is_file()]
    for file in killed_writes:
        file.unlink()
    write_json(partial / STAMP, {**stamp, "content": hash_files(partial)})


def link_tree(source: Path, target: Path, without: tuple[str, ...] = (), *, stamped: bool = False) -> None:
    """Hard-link a folder's files into `target`, apart from `without`. The stamp comes only if `stamped`."""
    left_out = [_SNAKEMAKE_MARK, "__pycache__", *without]
    if not stamped:
        left_out.append(STAMP)
    ignore = shutil.ignore_patterns(*left_out)
    shutil.copytree(source, target, ignore=ignore, copy_function=link_file, dirs_exist_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a folder, and replace whatever is at `target`."""
    remove(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def remove(folder: Path) -> None:
    """Delete an artifact if it exists."""
    if folder.exists():
        (folder / STAMP).unlink(missing_ok=True)  # First, so that half of a folder never looks whole.
        shutil.rmtree(folder)
