"""The popular public backbones: which one a model comes from, and which others to attack it with."""

import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from pubdef_core.errors import PubDefError
from pubdef_core.locations import STUDIES
from pubdef_core.models import ancestry
from pubdef_core.models.classifier import Single
from pubdef_core.models.downloads import snapshot
from pubdef_core.models.fetch import fetched
from pubdef_core.models.labels import match_classes
from pubdef_core.study.data import Task
from pubdef_core.study.messages import validate
from pubdef_core.study.models import ModelSpec

Keys = dict[str, Any]
"""A model's keys in a study."""


@dataclass(frozen=True)
class Backbone:
    name: str
    """In timm, or `owner/name` on Hugging Face."""
    family: str = ""
    megabytes: int = 0
    shapes: Mapping[str, int] = field(default_factory=dict)
    """How many weight matrices of some telling shapes it has."""

    @property
    def hub(self) -> str:
        if (config := Path(self.name, "config.json")).is_file():  # A saved folder.
            return "timm" if "architecture" in json.loads(config.read_bytes()) else "huggingface"
        return "huggingface" if "/" in self.name and not self.name.startswith("timm/") else "timm"

    def __str__(self) -> str:
        return self.name + f" ({self.megabytes} MB)" * bool(self.megabytes)


@cache
def _catalogue() -> dict[str, Any]:
    return dict(yaml.safe_load((STUDIES / "backbones.yaml").read_bytes()))


def popular() -> dict[str, Backbone]:
    return {
        name: Backbone(name, family, entry["megabytes"], entry["shapes"])
        for family, entry in _catalogue()["families"].items()
        for name in entry["models"]
    }


def named(name: str) -> Backbone:
    return popular().get(name.removeprefix("timm/"), Backbone(name))


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def load_backbone(spec: ModelSpec, task: Task) -> Single:
    with tempfile.TemporaryDirectory() as scratch:
        return fetched(spec, task, Path(scratch))[0].eval()


def source_keys(backbone: Backbone, task: Task, input_size: tuple[int, int] | None = None) -> Keys:
    """It is fetched and tried. It keeps its own head if that has the task's classes."""

    def tried(keys: Keys) -> Keys:
        load_backbone(validate(ModelSpec, keys), task)
        return keys

    keys: Keys = {backbone.hub: backbone.name}
    try:
        if not all(name.isdecimal() for name in task.classes) or task.imagenet_indices:
            match_classes("imagenet", 1000, task)
            return tried(keys)
    except PubDefError:
        pass
    return tried(keys | {"adapt": "head"} | ({"input_size": list(input_size)} if input_size else {}))


@dataclass
class Choice:
    """The sources of an audit, by name, and what the user should know of how they were picked."""

    ancestor: Keys | None = None
    others: dict[str, Keys] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _match(weights: ancestry.Matrices, candidates: list[Backbone], notes: list[str]) -> Backbone | None:
    found, best, lost = None, ancestry.RELATED, []
    for backbone in candidates:
        try:
            files = snapshot(backbone.name if "/" in backbone.name else f"timm/{backbone.name}", None)[1]
        except PubDefError:
            lost.append(backbone.name)
            continue
        likeness = ancestry.likeness(ancestry.of_files(files), weights)
        say(f"The weights' likeness to {backbone.name} is {likeness:.2f}.")
        if likeness > best:
            found, best = backbone, likeness
        if best >= ancestry.CERTAIN:
            return found
    if lost:
        notes.append(
            f"These could not be fetched, so they were not ruled out as the ancestor: {', '.join(lost)}."
        )
    return found


def choose(
    task: Task,
    weights: ancestry.Matrices,
    *,
    input_size: tuple[int, int] | None = None,
    backbone: str | None = None,
    origin: str | None = None,
    defaults: bool = True,
) -> Choice:
    """`backbone` is an ancestor that the user names. `origin` is the hub model that theirs was built as."""
    choice, known = Choice(), popular().values()
    alike = [b for b in known if all(len(weights.get(shape, ())) >= n for shape, n in b.shapes.items())]
    alike = [] if backbone else sorted(alike, key=lambda b: (-b.megabytes, b.name != origin))
    unlike = {name: named(model) for name, model in _catalogue()["defaults"].items()} if defaults else {}
    if listed := dict.fromkeys(map(str, [*([named(backbone)] if backbone else alike), *unlike.values()])):
        say(f"These public models are downloaded as they are needed, unless cached: {', '.join(listed)}.")
    ancestor = (
        named(backbone) if backbone else _match(weights, alike, choice.notes) or (origin and named(origin))
    )
    if ancestor:
        try:
            choice.ancestor = source_keys(ancestor, task, input_size)
        except PubDefError as error:
            if backbone:
                raise PubDefError(f"The backbone that you named cannot be used. {error}") from error
            choice.notes.append(f"The ancestor seems to be {ancestor.name}, which cannot be used. {error}")
            ancestor = replace(ancestor, name="", family="")
    for name, other in unlike.items():
        try:
            if not ancestor or other.family != ancestor.family:
                choice.others[name] = source_keys(other, task)
        except PubDefError as error:
            choice.notes.append(f"The default backbone {other.name} is left out. {error}")
    return choice
