"""An audit's study as commented YAML, for its user to read and edit."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

HEADING = """\
# How does the deployed model fare against attacks made on public models?
#   pubdef plan STUDY             what it will cost
#   pubdef run STUDY --cores 4    writes results/<study>/report.html
# Relative paths start at this file.
"""
COMMENTS = {
    "data": "Training mirrors images only if your model is as right on them, unless you set `flip`.",
    "epsilon": "How far an attacker may move each pixel.",
    "search": "`race` takes sources and attacks by their `stage`, and ends once a model is broken. It also\n"
    "stops the attacks that are far from the worst after a few images. `all` runs the whole grid.",
    "escalate": "The sources are also attacked in turn, and the leading attacks get more steps.",
    "sources": "What an attacker can download or train. `adapt` fits a backbone to your classes.\n"
    "Add any other model for your task, as in `theirs: {huggingface: OWNER/NAME}`.",
    "attacks": "A decoy attack moves away from a wrong class, which a hardened model may not expect.\n"
    "The cosine attacks need no labels, and noise is the control.",
    "defenses": "A `factory` or `file` gets pixels in [0, 1]. To normalise them, give `mean` and `std`.\n"
    "A hardened model is deployed with: pubdef export results/<study>/defenses/hardened",
    "twins": "An attacker who knows the recipe trains a copy by it, unless a source is that copy already.",
    "doubts": "What this audit lacks. While any is listed, no model passes a gate.",
    "notes": "The verdict repeats these.",
}


def _path_from(start: Path, path: Path) -> str:
    """Write a path relative to `start`, unless it lies far away or would be read as a home folder."""
    relative = Path(os.path.relpath(path, start)).as_posix()
    if relative.startswith(("~", "../../../")):
        return path.as_posix()
    return relative


def _scalar(value: Any) -> str:
    """Write one value as YAML. Text is quoted unless it is a plain word."""
    style = None
    if isinstance(value, str) and not re.sub(r"[-_.]", "", value).isalnum():
        style = '"'
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=math.inf)
    return text.partition("\n")[0]


def _line(value: Any, start: Path) -> str:
    """Write any value as one line of YAML. A Path is written from `start`."""
    if isinstance(value, Mapping):
        entries = ", ".join(f"{key}: {_line(item, start)}" for key, item in value.items())
        return "{" + entries + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_line(item, start) for item in value) + "]"
    if isinstance(value, Path):
        return _scalar(_path_from(start, value))
    return _scalar(value)


def _section(key: str, value: Any, start: Path) -> Iterator[str]:
    """Yield the lines of one key of the study, after an empty line and its comment."""
    yield ""
    for comment in COMMENTS.get(key, "").splitlines():
        yield f"# {comment}"
    if key == "defenses":
        yield f"{key}:"
        for name, defense in value.items():
            yield f"  {name}:"
            yield from (f"    {inner}: {_line(item, start)}" for inner, item in defense.items())
    elif key in ("data", "sources"):
        yield f"{key}:"
        yield from (f"  {_scalar(name)}: {_line(item, start)}" for name, item in value.items())
    elif key in ("attacks", "doubts", "notes"):
        yield f"{key}:"
        yield from (f"  - {_line(item, start)}" for item in value)
    else:
        yield f"{key}: {_line(value, start)}"


def as_text(study: Mapping[str, Any], file: Path) -> str:
    """Return the text of a study that is to be saved as `file`."""
    start = file.parent.resolve()
    lines = [line for key, value in study.items() for line in _section(key, value, start)]
    return HEADING + "".join(f"{line}\n" for line in lines)
