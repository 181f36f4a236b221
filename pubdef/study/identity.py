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
"""The keys of a model that may name a local file or folder. A hub's model may have been saved to one."""
_NO_EFFECT = ("gpus", "accuracy", "device")
_DATA_FILES = ("npz", "folder", "root", "labels")
"""The keys that say where the data lies. Its content counts through the data set's signature."""


@cache
def _content(name: str) -> str:
    """Hash the file, or the files directly in the folder, that `name` is the path of. Other names stay."""
    path = Path(name)
    if not path.is_absolute() or not path.exists():
        return name
    if path.is_file():
        return file_digest(path)
    return digest({file.name: file_digest(file) for file in sorted(path.iterdir()) if file.is_file()})


@cache
def content(place: Path) -> str:
    """Hash a file, or a folder with all that is under it."""
    files = [place]
    if not place.is_file():
        files = [file for file in place.rglob("*") if file.is_file()]
    return digest({file.relative_to(place).as_posix(): file_digest(file) for file in files})


def _without_effect(section: BaseModel) -> dict[str, Any]:
    """Return the defaults of the section's keys that change no result."""
    keys = list(_NO_EFFECT)
    if isinstance(section, DataSpec):
        keys += _DATA_FILES
    fields = type(section).model_fields
    return {key: fields[key].default for key in keys if key in fields and not fields[key].is_required()}


def _model_by_content(spec: ModelSpec) -> dict[str, Any]:
    keys = {key: _content(getattr(spec, key)) for key in _FILE_KEYS if getattr(spec, key)}
    for key in ("factory", "predict"):
        if getattr(spec, key):
            file, _, function = getattr(spec, key).rpartition(":")
            keys[key] = f"{_content(file)}:{function}"
    if spec.preprocess:
        keys["preprocess"] = code_identity(spec.preprocess, whole_file=True)
    return keys


def _by_content(section: BaseModel) -> dict[str, Any]:
    """Return the section's keys that name a user's files, with hashes in the place of the paths."""
    keys: dict[str, Any] = {}
    if isinstance(section, ModelSpec):
        keys |= _model_by_content(section)
    if isinstance(section, Training):
        keys["architecture"] = code_identity(section.architecture)
    if isinstance(section, Custom):
        keys["loss"] = code_identity(section.loss)
    if isinstance(section, AttackSpec) and section.function:
        keys["function"] = code_identity(section.function)
    if isinstance(section, Study) and section.imported:
        keys["imported"] = {name: Path(content(place)) for name, place in section.imported.items()}
    return keys


def _identity(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    if isinstance(value, BaseModel):
        keys = {key: _identity(item) for key, item in value}
        return value.model_copy(update=keys | _without_effect(value) | _by_content(value))
    return value


def identity(value: T) -> T:
    """Return a copy with a user's files named by their content, and the keys that change no result reset."""
    return _identity(value)


def resolved(value: Any) -> Any:
    """Convert to JSON, with the defaults. A key that is None is left out, so a new key reruns nothing."""
    return to_jsonable_python(value, exclude_none=True)


def user_files(spec: ModelSpec) -> Iterator[tuple[str, Path]]:
    """Yield each key that names a local file, and that file."""
    names = {"weights": spec.weights, "file": spec.file}
    for key in CODE_KEYS:
        names[key] = (getattr(spec, key) or "").rpartition(":")[0]
    for key, name in names.items():
        if name and Path(name).is_absolute():
            yield key, Path(name)
