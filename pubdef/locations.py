"""Where the workflow's own files lie: inside the installed package, or at the root of a checkout."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
WORKFLOW = _PACKAGE / "workflow" if (_PACKAGE / "workflow" / "Snakefile").exists() else _PACKAGE.parent
STUDIES = WORKFLOW / "studies"


def cache_folder() -> Path:
    """The folder for downloads and other cached work, which all studies share."""
    import pooch

    return Path(os.environ.get("PUBDEF_CACHE") or pooch.os_cache("pubdef")).expanduser()


def package_root(file: Path) -> Path:
    """The folder from which `file` is imported: its own, or the one above its outermost package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())
