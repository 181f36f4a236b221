"""Settings as they decide a result: editing a user's file matters, and moving it does not."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import CODE_KEYS, ModelSpec
from pubdef.study.code_identity import code_identity
from pubdef.study.defenses import Custom, Training
from pubdef.study.schema import Study
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.provenance import digest, file_digest

T = TypeVar("T")
_FILE_KEYS = ("weights", "file", "timm", "huggingface")
"""A hub's model may be a saved folder."""
_FUNCTION_KEYS: dict[type, str] = {AttackSpec: "function", Custom: "loss"}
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


@cache
def content(place: Path) -> str:
    """Of a file, or of a folder with all that is under it."""
    files = [place] if place.is_file() else filter(Path.is_file, place.rglob("*"))
    return digest({file.relative_to(place).as_posix(): file_digest(file) for file in files})


def _identity(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_identity, value))
    if not isinstance(value, BaseModel):
        return value
    fields = type(value).model_fields
    keys = {key: _identity(item) for key, item in value}
    ignored = _NO_EFFECT + _DATA_FILES if isinstance(value, DataSpec) else _NO_EFFECT
    keys |= {key: fields[key].default for key in ignored if key in fields and not fields[key].is_required()}
    if isinstance(value, ModelSpec):
        keys |= {key: _content(keys[key]) for key in _FILE_KEYS if keys[key]}
        code = {key: keys[key].rpartition(":") for key in ("factory", "predict") if keys[key]}
        keys |= {key: f"{_content(file)}:{function}" for key, (file, _, function) in code.items()}
        keys["preprocess"] = value.preprocess and code_identity(value.preprocess, whole_file=True)
    if isinstance(value, Training):
        keys["architecture"] = code_identity(value.architecture)
    if isinstance(value, Study) and value.imported:
        keys["imported"] = {name: Path(content(place)) for name, place in value.imported.items()}
    if (key := _FUNCTION_KEYS.get(type(value))) and keys[key]:
        keys[key] = code_identity(keys[key])
    return value.model_copy(update=keys)


def identity(value: T) -> T:
    """A copy with a user's files named by their content, and the keys that change no result reset."""
    return _identity(value)


def resolved(value: Any) -> Any:
    """As JSON, defaults included. A key that is None is off, and is left out, so a new key reruns nothing."""
    return to_jsonable_python(value, exclude_none=True)


def user_files(spec: ModelSpec) -> Iterator[tuple[str, Path]]:
    """Each key that names a local file, and that file."""
    names = {"weights": spec.weights, "file": spec.file} | {
        key: (getattr(spec, key) or "").rpartition(":")[0] for key in CODE_KEYS
    }
    return ((key, Path(name)) for key, name in names.items() if name and Path(name).is_absolute())
