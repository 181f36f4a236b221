"""The job that writes one result's folder."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any


def render(folder: Path, *, renderer: str, **arguments: Any) -> None:
    """`renderer` is "module:function" in this package. A table need not wait for matplotlib."""
    resolve_name(f"{__package__}.{renderer}")(folder, **arguments)
