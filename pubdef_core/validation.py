"""One clear message for a mapping that does not fit its schema."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pubdef_core.errors import PubDefError, suggest

Model = TypeVar("Model", bound=BaseModel)


class KeyProblem(PubDefError):
    """Raised inside a validator, it adds its key to the path of the mapping that holds it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)
        self.key, self.problem = key, problem


def _key_path(location: tuple[int | str, ...], values: Any) -> str:
    """The location as the user typed it, without the steps that pydantic adds for unions."""
    path = ""
    for step in location:
        if isinstance(values, list) and isinstance(step, int) and step < len(values):
            path, values = f"{path}[{step}]", values[step]
        elif isinstance(values, dict) and step in values:
            path, values = f"{path}.{step}", values[step]
    return path.lstrip(".")


def validate(schema: type[Model], values: Any) -> Model:
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        # Where a key takes a word or a list, the fault in a list is not that it is no such word.
        error = min(failure.errors(), key=lambda e: e["type"] == "literal_error" and type(e["input"]) is list)
    location = error["loc"][:-2] if error["loc"][-1:] == ("[key]",) else error["loc"]
    key, problem = _key_path(location, values), error["msg"].removeprefix("Value error, ")
    if isinstance(inner := error.get("ctx", {}).get("error"), KeyProblem):
        key, problem = f"{key}.{inner.key}".strip("."), inner.problem
    elif error["type"] == "too_short" or (error["type"] == "missing" and isinstance(location[-1], int)):
        problem = f"{error['input']!r} has too few values"
    elif error["type"] == "missing":
        problem = f"the key '{location[-1]}' is missing"
    elif error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        problem = f"{error['input']!r} is not allowed here. {suggest(error['input'], choices)}"
    elif error["type"] != "value_error":
        problem = "input should be a mapping" if error["type"] in ("model_type", "dict_type") else problem
        problem = f"{problem[0].lower()}{problem[1:]}, not {repr(error['input'])[:60]}"
        if error["type"] == "string_type" and isinstance(error["input"], int | float):
            problem += ". Put it in quotes"
    problem += "" if problem.endswith((".", "?")) else "."
    raise KeyProblem(key, problem)
