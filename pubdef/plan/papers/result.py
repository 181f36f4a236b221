"""One table or figure of a paper, as a study can or cannot make it."""

from typing import Any, NamedTuple


class Result(NamedTuple):
    renderer: str
    """As "module:function" under `workflow_scripts/papers`."""
    arguments: dict[str, Any]
    """That function's. Every relative path among them is an input."""


class Unavailable(Exception):
    """The study is sound, and lacks something that one target needs."""
