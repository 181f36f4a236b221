"""An export fills a new folder, whole or not at all, and never touches a user's files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pubdef_core.errors import PubDefError


def _require_vacant(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise PubDefError(f"{folder} exists and is not an empty folder. Name a new one with -o.")


@contextmanager
def new_folder(folder: Path, source: Path) -> Iterator[Path]:
    """Yield a draft, which becomes `folder` if the block ends well."""
    _require_vacant(folder)
    place = folder.resolve()
    if place.is_relative_to(source.resolve()):
        raise PubDefError(f"{folder} lies inside {source}. Name a folder outside it with -o.")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        # An existing folder is filled and not replaced: it may be a mount point or the working directory.
        home = place if place.exists() else place.parent
        with tempfile.TemporaryDirectory(prefix=".export-", dir=home) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            yield draft
            if home == place:
                for entry in list(draft.iterdir()):
                    entry.rename(place / entry.name)
            else:
                draft.rename(place)
    except OSError as error:
        raise PubDefError(f"{folder} cannot be written: {error.strerror}. Name another with -o.") from error
