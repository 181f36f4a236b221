"""Settings as they decide a result: editing a user's file matters, and moving it does not."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pubdef_core.provenance import digest, file_digest
from pubdef_core.study.data import DataSpec
from pubdef_core.study.models import ModelSpec

T = TypeVar("T")
_FILE_KEYS = ("weights", "timm", "huggingface")
"""A hub's model may be a saved folder."""
_CODE_KEYS = ("factory",)
_NO_EFFECT = ("gpus", "accuracy", "device")
_DATA_FILES = ("npz", "folder", "root", "labels")
"""These count through the outline's signature."""


@cache
def _content(name: str) -> str:
    if not (path := Path(name)).is_absolute() or not path.exists():
        return name
    if path.is_file():
        return file_digest(path)
    return digest({file.name: file_digest(file) for file in sorted(path.iterdir()) if file.is_file()})


def _identity(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_identity, value))
    if not isinstance(value, BaseModel):
        return value
    fields = type(value).model_fields
    keys = {key: _identity(item) for key, item in value}
    ignored = _NO_EFFECT + _DATA_FILES * isinstance(value, DataSpec)
    keys |= {key: fields[key].default for key in ignored if key in fields}
    if isinstance(value, ModelSpec):
        keys |= {key: _content(keys[key]) for key in _FILE_KEYS if keys[key]}
        code = {key: keys[key].rpartition(":") for key in _CODE_KEYS if keys[key]}
        keys |= {key: f"{_content(file)}:{function}" for key, (file, _, function) in code.items()}
    return value.model_copy(update=keys)


def identity(value: T) -> T:
    """A copy with a user's files named by their content, and the keys that change no result reset."""
    return _identity(value)


def resolved(value: Any) -> Any:
    """As JSON, defaults included. A key that is None is off, and is left out, so a new key reruns nothing."""
    return to_jsonable_python(value, exclude_none=True)


def user_files(spec: ModelSpec) -> Iterator[tuple[str, Path]]:
    """Each key that names a local file, and that file."""
    names = {"weights": spec.weights} | {
        key: (getattr(spec, key) or "").rpartition(":")[0] for key in _CODE_KEYS
    }
    return ((key, Path(name)) for key, name in names.items() if name and Path(name).is_absolute())


def paths_in(value: Any) -> Iterator[Path]:
    """The artifacts that settings name. Their paths are relative, and a user's are absolute."""
    if isinstance(value, Path) and not value.is_absolute():
        yield value
    elif isinstance(value, BaseModel | Mapping):
        for item in dict(value).values():
            yield from paths_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from paths_in(item)


def _without_defaults(value: Any) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        given = {
            key: item for key, item in value if item != fields[key].get_default(call_default_factory=True)
        }
        if isinstance(value, ModelSpec) and value.factory:
            given["factory"] = value.factory.rsplit(":", 1)
        return _without_defaults(given)
    if isinstance(value, Mapping):
        return {key: _without_defaults(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_defaults(item) for item in value]
    return value.as_posix() if isinstance(value, Path) else value


def released_settings(arguments: Mapping[str, Any], signature: str = "") -> str:
    """A job's settings as release 0.1.0 spelled them, which its stamps and its folders' names derive from."""
    return json.dumps(
        {"revision": 1, "salt": signature, **_without_defaults(identity(arguments))}, sort_keys=True
    )
