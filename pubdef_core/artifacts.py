"""An artifact is complete or absent: it is built as `<output>.partial` and renamed when whole."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pubdef_core.errors import DamagedArtifactError
from pubdef_core.provenance import digest, file_digest

STAMP = ".job.json"
"""A folder's inputs, a fingerprint of what it was built from and, once it is whole, its content's hash."""
_BOOKKEEPING = (STAMP, ".snakemake_timestamp")


def partial_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = partial_path(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def link_file(source: str | Path, target: str | Path) -> None:
    """Share a file's bytes where the file system has hard links."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def link_tree(source: Path, target: Path, without: tuple[str, ...] = (), *, stamped: bool = False) -> None:
    ignore = shutil.ignore_patterns(*_BOOKKEEPING[stamped:], *without, "__pycache__")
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
        hidden = ("logs", "benchmarks", "outdated") if parent == str(results) else ()
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and name not in hidden and not name.endswith(".partial")
        ]
        if STAMP in files:
            folders.clear()
            yield from [Path(parent)] * is_whole(Path(parent))


def revoke(folder: Path) -> None:
    """Its job must compute it again, whatever its settings and inputs."""
    if stamp := read_stamp(folder):
        write_json(folder / STAMP, stamp | {"fingerprint": None})


def complete_partial(output: Path, stamp: Mapping[str, Any], work: Callable[[Path], object]) -> None:
    """Bring `<output>.partial` to completion. `work` finds there what an interrupted call left."""
    partial = partial_path(output)
    if is_whole(partial, stamp["fingerprint"]):
        return
    if read_stamp(partial).get("fingerprint") != stamp["fingerprint"]:
        remove(partial)
        write_json(partial / STAMP, stamp)
    work(partial)
    hashes = {}
    for file in [file for file in partial.rglob("*") if file.is_file()]:
        if file.suffix == ".partial":
            file.unlink()  # A write that was killed.
        elif file.name not in _BOOKKEEPING:
            hashes[file.relative_to(partial).as_posix()] = file_digest(file)
    write_json(partial / STAMP, {**stamp, "content": digest(hashes)})


def move(source: Path, target: Path) -> None:
    remove(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def remove(folder: Path) -> None:
    """The stamp goes first, so that a removal cut short leaves nothing that looks whole."""
    if folder.exists():
        (folder / STAMP).unlink(missing_ok=True)
        shutil.rmtree(folder)
