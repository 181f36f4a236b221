"""One table or figure of a paper, as a study can or cannot make it."""

from typing import Any, NamedTuple


class Result(NamedTuple):
    renderer: str
    """The function that writes it, as "module:function" in the report's `papers` package."""
    arguments: dict[str, Any]
    """That function's arguments. Every relative path among them is an input."""


def result(renderer: str, **arguments: Any) -> Result:
    return Result(renderer, arguments)


class Unavailable(Exception):
    """The study is sound, and lacks something that one target needs."""
