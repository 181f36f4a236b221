"""An audit's study as commented YAML, for its user to read and edit."""

import math
import os
from collections.abc import Mapping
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


def _line(value: Any, start: Path) -> str:
    """A value as one line of YAML. A Path is written from `start`."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_line(item, start)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(_line(item, start) for item in value)}]"
    if isinstance(value, Path):
        relative = Path(os.path.relpath(value, start)).as_posix()
        value = value.as_posix() if relative.startswith(("~", "../../../")) else relative
    plain = not isinstance(value, str) or value.replace("-", "").replace("_", "").replace(".", "").isalnum()
    text = yaml.safe_dump(value, default_style=None if plain else '"', allow_unicode=True, width=math.inf)
    return text.partition("\n")[0]


def _section(key: str, value: Any, start: Path) -> str:
    comment = "".join(f"# {line}\n" for line in COMMENTS.get(key, "").splitlines())
    if key == "defenses":
        lines = [
            f"  {name}:" + "".join(f"\n    {k}: {_line(v, start)}" for k, v in keys.items())
            for name, keys in value.items()
        ]
    elif key in ("data", "sources"):
        lines = [f"  {_line(name, start)}: {_line(item, start)}" for name, item in value.items()]
    elif key in ("attacks", "doubts", "notes"):
        lines = [f"  - {_line(item, start)}" for item in value]
    else:
        return f"\n{comment}{key}: {_line(value, start)}\n"
    return f"\n{comment}{key}:\n" + "".join(f"{line}\n" for line in lines)


def as_text(study: Mapping[str, Any], file: Path) -> str:
    return HEADING + "".join(_section(key, value, file.parent.resolve()) for key, value in study.items())
