"""Hashes, seeds and library versions: what ties a result to its causes."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pubdef_core import __version__


def digest(*values: object) -> str:
    """Hash JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*names: str | int) -> int:
    """Derive a seed from names, so that a use's random numbers do not depend on what ran before it."""
    return int(digest(*names)[:15], 16)


@cache
def library_versions() -> dict[str, str]:
    return {"pubdef": __version__} | {name: version(name) for name in ("torch", "numpy", "zarr")}
