"""One job: what it reads, what it writes, and what decides its result."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pubdef_core.provenance import digest, file_digest
from pubdef_core.study.data import DataSpec
from pubdef_core.study.models import ModelSpec

REVISIONS: dict[str, int] = {}
"""Raise a rule's number, from 1, when a change to its algorithm changes its results. That reruns it."""

_NO_EFFECT = ("gpus", "accuracy", "npz", "folder", "root", "labels")


@cache
def _signature(file: str) -> str:
    return file_digest(Path(file)) if Path(file).is_file() else file


@cache
def _hub_signature(name: str) -> str:
    """A hub's model may be a saved folder."""
    if not (Path(name).is_absolute() and Path(name).is_dir()):
        return name
    return digest({file.name: file_digest(file) for file in sorted(Path(name).iterdir()) if file.is_file()})


def _plain(value: Any) -> Any:
    """Arguments as JSON. A user's file counts by its content: editing it matters, moving it does not."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        given = {
            key: item for key, item in value if item != fields[key].get_default(call_default_factory=True)
        }
        if isinstance(value, ModelSpec) and value.weights:
            given["weights"] = _signature(value.weights)
        if isinstance(value, ModelSpec) and value.factory:
            file, _, function = value.factory.rpartition(":")
            given["factory"] = [_signature(file), function]
        if isinstance(value, ModelSpec):
            given |= {hub: _hub_signature(given[hub]) for hub in ("timm", "huggingface") if hub in given}
        # The data's files count through the outline's signature.
        ignored = _NO_EFFECT if isinstance(value, DataSpec) else _NO_EFFECT[:2]
        return {key: _plain(item) for key, item in given.items() if key not in ignored}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.as_posix() if isinstance(value, Path) else value


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, Path) and not value.is_absolute():
        yield value.as_posix()
    elif isinstance(value, BaseModel | Mapping):
        for item in (value.__dict__ if isinstance(value, BaseModel) else value).values():
            yield from _paths(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item)


@dataclass(frozen=True)
class Cost:
    """Estimates, for `pubdef plan` and for what a rule asks of a cluster."""

    passes: float = 0
    """Forward and backward passes of one image through one network. A forward pass alone counts a third."""
    disk: float = 0
    """Bytes, after compression."""
    gpus: int = 0
    """How many devices it can use. 0 means that it needs none."""


@dataclass
class Job:
    rule: str
    """Also the name of its script."""
    output: str
    arguments: Mapping[str, Any]
    """Keyword arguments of the library's function. Every relative Path among them is an input."""
    cost: Cost = field(default_factory=Cost)
    after: tuple[str, ...] = ()
    """Jobs that must have succeeded first, though this one reads nothing of theirs."""
    salt: str = ""
    """Anything else that should rerun it when it changes."""

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(_paths(self.arguments)))

    @cached_property
    def recipe(self) -> str:
        """Just the part of the study that this job depends on. Snakemake reruns the job when it changes."""
        parts = {"revision": REVISIONS.get(self.rule, 1), "salt": self.salt, **_plain(self.arguments)}
        return json.dumps(parts, sort_keys=True)
