"""The commands that the manual's walk-throughs tell a reader to type."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def commands(page):
    """The arguments of each `pubdef` in the page's shell blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("pubdef ")]
