"""The job that writes one table's or figure's folder."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import validate_call


def render(folder: Path, *, renderer: str, arguments: dict[str, Any]) -> None:
    """`renderer` is "module:function" under this package. A table need not wait for matplotlib."""
    validate_call(resolve_name(f"{__package__}.{renderer}"))(folder, **arguments)
