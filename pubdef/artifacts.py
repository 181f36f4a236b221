"""An artifact is complete or absent: it is built as `<output>.partial` and renamed when whole."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pubdef_core.errors import DamagedArtifactError
from pubdef_core.files import link_file, partial_path, write_json
from pubdef_core.provenance import digest, file_digest

STAMP = ".job.json"
"""A fingerprint of what a folder was built from and, once it is whole, its content's hash."""
EARLIER = "earlier"
"""In an audit's results: the verdicts and trained models that a later audit took the place of."""
BOOKKEEPING = (STAMP, ".snakemake_timestamp")


def link_tree(source: Path, target: Path, without: tuple[str, ...] = (), *, stamped: bool = False) -> None:
    left_out = BOOKKEEPING[1:] if stamped else BOOKKEEPING
    ignore = shutil.ignore_patterns(*left_out, *without, "__pycache__")
    shutil.copytree(source, target, ignore=ignore, copy_function=link_file, dirs_exist_ok=True)


def read_stamp(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / STAMP).read_bytes()))
    except (OSError, ValueError):
        return {}


def content_digest(artifact: Path) -> str:
    if artifact.is_file():
        return file_digest(artifact)
    if "content" not in (stamp := read_stamp(artifact)):
        raise DamagedArtifactError(artifact, f"{STAMP} is missing or unreadable")
    return stamp["content"]


def is_whole(folder: Path, fingerprint: str | None = None) -> bool:
    stamp = read_stamp(folder)
    return "content" in stamp and fingerprint in (None, stamp["fingerprint"])


def artifacts(results: Path) -> Iterator[Path]:
    """The whole folders among the results."""
    for parent, folders, files in os.walk(results):
        hidden = ("logs", "benchmarks", "settings", "outdated", EARLIER) if parent == str(results) else ()
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and name not in hidden and not name.endswith(".partial")
        ]
        if STAMP in files:
            folders.clear()
            if is_whole(Path(parent)):
                yield Path(parent)


def complete_partial(output: Path, stamp: Mapping[str, Any], work: Callable[[Path], object]) -> None:
    """Bring `<output>.partial` to completion. `work` finds there what an interrupted call left."""
    partial = partial_path(output)
    if is_whole(partial, stamp["fingerprint"]):
        return
    if read_stamp(partial).get("fingerprint") != stamp["fingerprint"]:
        remove(partial)
        write_json(partial / STAMP, stamp)
    work(partial)
    for file in [file for file in partial.rglob("*.partial") if file.is_file()]:
        file.unlink()  # A write that was killed.
    write_json(partial / STAMP, {**stamp, "content": _hash_files(partial)})


def _hash_files(folder: Path) -> str:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name not in BOOKKEEPING)
    return digest({file.relative_to(folder).as_posix(): file_digest(file) for file in files})


def is_intact(folder: Path) -> bool:
    return _hash_files(folder) == content_digest(folder)


def adopt(output: Path, stamp: Mapping[str, Any], others: Iterable[Path]) -> None:
    """Take as `<output>.partial` one of `others` that is this user's, fits `stamp`, and is undamaged."""
    partial = partial_path(output)
    for other in others:
        if is_whole(other, stamp["fingerprint"]) and not is_whole(partial, stamp["fingerprint"]):
            remove(draft := partial_path(partial))
            with suppress(OSError, DamagedArtifactError):  # Its own run may be replacing it.
                if other.stat().st_uid == os.getuid():
                    link_tree(other, draft)
                    if (content := _hash_files(draft)) == content_digest(other):
                        write_json(draft / STAMP, {**stamp, "content": content})
                        move(draft, partial)
            remove(draft)


def move(source: Path, target: Path) -> None:
    remove(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def remove(folder: Path) -> None:
    """The stamp goes first, so that a removal cut short leaves nothing that looks whole."""
    if folder.exists():
        (folder / STAMP).unlink(missing_ok=True)
        shutil.rmtree(folder)
