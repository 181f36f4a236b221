"""The image files under a folder, without the strays that operating systems and people leave there."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pubdef_core.data.dataset import MissingDataError, Part
from pubdef_core.errors import PubDefError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    # These cannot be decoded. They are listed so that they raise an error rather than vanish from the data.
    *(".heic", ".heif", ".jxl", ".jp2"),
)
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


def image_files(folder: Path, root: Path) -> list[str]:
    """Images at any depth, by name, as paths relative to `root`."""

    def walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        if (real := folder.resolve()) in above:
            return  # A link back up the tree.
        for entry in visible(folder):
            if entry.is_dir():
                yield from walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + entry.name

    return list(walk(folder, "" if folder == root else f"{folder.relative_to(root).as_posix()}/", ()))


def files_signature(root: Path, parts: Iterable[Part]) -> str:
    """Hash the images' relative names, sizes and times of change."""
    signature = hashlib.sha256()
    for part in parts:
        for file in part.files or ():
            try:
                status = (root / file).stat()
            except OSError as error:
                raise PubDefError(
                    f"{root / file} cannot be read ({error.strerror}). Restore it or remove it."
                ) from error
            signature.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return signature.hexdigest()
