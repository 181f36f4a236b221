"""Lists and hashes the image files under a folder. Hidden files and system folders are skipped."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pubdef.inputs.data.dataset import MissingDataError, Part
from pubdef.locations import cache_folder
from pubdef_core.errors import PubDefError
from pubdef_core.files import replacing
from pubdef_core.provenance import digest, file_digest

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    # These cannot be decoded. They are listed so that they raise an error rather than vanish from the data.
    *(".heic", ".heif", ".jxl", ".jp2"),
)
ALWAYS_READ = 256 << 20
"""Data smaller than this many bytes is hashed on every run. The hash of larger data is cached."""
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise MissingDataError(f"There is no folder {folder}. Correct the path under `data`.")


def visible(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        raise PubDefError(f"{folder} cannot be listed ({error.strerror}). Check its permissions.") from error
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def has_own_images(folder: Path) -> bool:
    """Whether there are images in the folder itself, and not just below it."""
    return any(entry.name.lower().endswith(IMAGE_SUFFIXES) for entry in visible(folder))


def image_files(folder: Path, root: Path) -> list[str]:
    """Images at any depth, by name, as paths relative to `root`."""

    def walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if real in above:
            return  # A link back up the tree.
        for entry in visible(folder):
            if entry.is_dir():
                yield from walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + entry.name

    prefix = ""
    if folder != root:
        prefix = f"{folder.relative_to(root).as_posix()}/"
    return list(walk(folder, prefix, ()))


def _content_signature(files: Mapping[str, Path]) -> str:
    return digest([(name, file_digest(path)) for name, path in files.items()])


def files_signature(root: Path, parts: Iterable[Part]) -> str:
    """Hash the images' relative names and their content.

    A large folder's hash is cached under its files' inodes, sizes and times. Any write changes the ctime.
    """
    files = {file: root / file for part in parts for file in part.files or ()}
    try:
        statuses = [path.stat() for path in files.values()]
        if sum(status.st_size for status in statuses) < ALWAYS_READ:
            return _content_signature(files)
        inodes = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
        memo = cache_folder() / "signatures" / digest(str(root), list(files), inodes)
        with suppress(OSError):
            return memo.read_text()
        signature = _content_signature(files)
    except OSError as error:
        raise PubDefError(
            f"{error.filename} cannot be read ({error.strerror}). Restore it or remove it."
        ) from error
    with suppress(OSError), replacing(memo) as draft:  # The cache may be read-only.
        draft.write_text(signature)
    return signature
