"""Writes the folder of one table or figure of a paper."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import validate_call


def paper_result(folder: Path, *, renderer: str, arguments: dict[str, Any]) -> None:
    """Call the `renderer`, a "module:function" that is imported only now, so a table needs no matplotlib."""
    validate_call(resolve_name(f"pubdef.report.papers.{renderer}"))(folder, **arguments)
