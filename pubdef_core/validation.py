"""One clear message for a mapping that does not fit its schema."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pubdef_core.errors import PubDefError, suggest

Model = TypeVar("Model", bound=BaseModel)


class KeyProblem(PubDefError):
    """A problem with one key. Raised in a validator, its key is added to the path of the outer mapping."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem, keys=[key])
        self.key = key
        self.problem = problem


def _key_path(location: tuple[int | str, ...], values: Any) -> str:
    """Spell an error's location as the user typed it, without the steps that pydantic adds for unions."""
    if location[-1:] == ("[key]",):  # The fault is in a key, so the path ends at its mapping.
        location = location[:-2]
    path = ""
    for step in location:
        if isinstance(values, list) and isinstance(step, int) and step < len(values):
            path += f"[{step}]"
            values = values[step]
        elif isinstance(values, dict) and step in values:
            path += f".{step}"
            values = values[step]
    return path.lstrip(".")


def _is_misleading(error: Mapping[str, Any]) -> bool:
    """Where a key takes a word or a list, a faulty list should not be blamed for being no such word."""
    return error["type"] == "literal_error" and type(error["input"]) is list


def _explain(error: Mapping[str, Any]) -> str:
    """Say in plain words what pydantic found wrong."""
    kind = error["type"]
    value = error["input"]
    message: str = error["msg"].removeprefix("Value error, ")
    if kind == "value_error":
        return message
    if kind == "too_short" or (kind == "missing" and isinstance(error["loc"][-1], int)):
        return f"{value!r} has too few values"
    if kind == "missing":
        return f"the key '{error['loc'][-1]}' is missing"
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{value!r} is not allowed here. {suggest(value, choices)}"
    if kind in ("model_type", "dict_type"):
        message = "input should be a mapping"
    message = f"{message[0].lower()}{message[1:]}, not {repr(value)[:60]}"
    if kind == "string_type" and isinstance(value, int | float):
        message += ". Put it in quotes"
    return message


def validate(schema: type[Model], values: Any) -> Model:
    """Build `schema` from `values`, or raise a `KeyProblem` that names the first key at fault."""
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        error = min(failure.errors(), key=_is_misleading)
    key = _key_path(error["loc"], values)
    problem = _explain(error)
    inner = error.get("ctx", {}).get("error")
    if isinstance(inner, KeyProblem):
        key = f"{key}.{inner.key}".strip(".")
        problem = inner.problem
    if not problem.endswith((".", "?")):
        problem += "."
    raise KeyProblem(key, problem)
