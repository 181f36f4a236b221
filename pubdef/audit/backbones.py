"""The popular public backbones: which one a model comes from, and which others to attack it with."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import yaml

from pubdef.downloads import snapshot
from pubdef.inputs.models import ancestry
from pubdef.inputs.models.fetch import fetched
from pubdef.inputs.models.labels import match_classes
from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import STUDIES
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import SingleModel
from pubdef_core.progress import say
from pubdef_core.validation import validate

Keys = dict[str, Any]
"""A model's keys in a study."""
HUB_WEIGHTS = "model.safetensors"
SCRATCH = "none"
"""What a user gives as the backbone of a model that was trained from scratch."""


@dataclass(frozen=True)
class Backbone:
    name: str
    """Its name in timm, `owner/name` on Hugging Face, or the folder that it was saved to."""
    family: str = ""
    megabytes: int = 0
    shapes: Mapping[str, int] = field(default_factory=dict)
    """How many weight matrices of some telling shapes it has."""

    @property
    def hub(self) -> str:
        config = Path(self.name, "config.json")
        if config.is_file():  # A saved folder. Only timm's configuration has this key.
            return "timm" if "architecture" in json.loads(config.read_bytes()) else "huggingface"
        if "/" in self.name and not self.name.startswith("timm/"):
            return "huggingface"
        return "timm"

    @property
    def repository(self) -> str:
        if "/" in self.name:
            return self.name
        import timm

        with suppress(RuntimeError):  # An unknown tag.
            config = timm.get_pretrained_cfg(self.name)  # A name without a tag means its default one.
            if config and config.hf_hub_id:
                return str(config.hf_hub_id)
        return f"timm/{self.name}"

    @property
    def is_on_disk(self) -> bool:
        if Path(self.name).is_absolute():
            return True
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(self.repository, HUB_WEIGHTS), str)

    def __str__(self) -> str:
        if self.megabytes:
            return f"{self.name} ({self.megabytes} MB)"
        return self.name


@cache
def _catalogue() -> dict[str, Any]:
    return dict(yaml.safe_load((STUDIES / "backbones.yaml").read_bytes()))


def popular() -> dict[str, Backbone]:
    """Return the backbones that a model's weights are compared with, by name."""
    return {
        name: Backbone(name, family, entry["megabytes"], entry["shapes"])
        for family, entry in _catalogue()["families"].items()
        for name in entry["models"]
    }


def named(name: str) -> Backbone:
    return popular().get(name.removeprefix("timm/"), Backbone(name))


def load_backbone(spec: ModelSpec, task: Task) -> SingleModel:
    with tempfile.TemporaryDirectory() as scratch:
        return fetched(spec, task, Path(scratch))[0].eval()


def _has_imagenet_classes(task: Task) -> bool:
    if not task.imagenet_indices and all(name.isdecimal() for name in task.classes):
        return False  # Bare numbers say nothing of what the classes are.
    try:
        match_classes("imagenet", 1000, task)
    except PubDefError:
        return False
    return True


def _ways_to_use(backbone: Backbone, task: Task, input_size: tuple[int, int] | None) -> list[Keys]:
    """List the keys to try: with its own head if ImageNet has the task's classes, and then with a new one."""
    with_own_head: Keys = {backbone.hub: backbone.name}
    with_new_head = with_own_head | {"adapt": "head"}
    if input_size:
        with_own_head["input_size"] = list(input_size)
        with_new_head["input_size"] = list(input_size)
    if _has_imagenet_classes(task):
        return [with_own_head, with_new_head]
    return [with_new_head]


def source_keys(backbone: Backbone, task: Task, input_size: tuple[int, int] | None = None) -> Keys:
    """Fetch and try a backbone, and return its keys. It keeps its own head if that has the task's classes."""
    *preferred, last = _ways_to_use(backbone, task, input_size)
    for keys in preferred:
        with suppress(PubDefError):
            load_backbone(validate(ModelSpec, keys), task)
            return keys
    load_backbone(validate(ModelSpec, last), task)
    return last


def default_keys(backbone: Backbone, task: Task) -> Keys:
    """Return a default backbone's keys. It is known to work, so only the search downloads it, if it must."""
    if Path(backbone.name).is_absolute():
        return source_keys(backbone, task)
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if not backbone.is_on_disk:
        try:
            get_hf_file_metadata(hf_hub_url(backbone.repository, HUB_WEIGHTS))
        except Exception as error:  # Its HTTP library, and so its error classes, differ between releases.
            raise PubDefError(f"Hugging Face does not offer it: {shorten(str(error), 160)}") from error
    return _ways_to_use(backbone, task, None)[0]


@dataclass
class Sources:
    """The sources of an audit, by name, and what the user should know of how they were picked."""

    ancestor: Keys | None = None
    verified: bool = False
    """Whether the model's weights show that ancestor."""
    further: dict[str, Keys] = field(default_factory=dict)
    """The other ancestors of a model that holds several backbones."""
    defaults: dict[str, Keys] = field(default_factory=dict)
    added: dict[str, Keys] = field(default_factory=dict)
    """What the user named."""
    siblings: dict[str, Keys] = field(default_factory=dict)
    """The other popular checkpoints of a named ancestor's architecture, if no weights could confirm it."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def ancestors(self) -> dict[str, Keys]:
        if not self.ancestor:
            return {}
        return {"ancestor": self.ancestor, **self.further}

    @property
    def singles(self) -> dict[str, Keys]:
        return self.ancestors | self.defaults | self.added

    def add_ancestor(self, keys: Keys) -> None:
        """Add an ancestor that the model's weights show."""
        if self.verified:
            self.further[f"ancestor-{len(self.ancestors) + 1}"] = keys
        else:
            self.ancestor = keys
            self.verified = True

    def add(self, name: str, keys: Keys) -> str:
        """Add a user's source. Return its name, which is changed if the audit may need it for its own."""
        taken = name in _catalogue()["defaults"] or re.match("ancestor|sibling", name)
        derived = re.search(r"-(finetuned|robust-(small|medium|large|full)|hardened(-\d)?)$", name)
        if taken:
            name = f"source-{name}"
        if derived:
            name = f"{name}-source"
        self.added[name] = keys
        return name


def _candidates(weights: ancestry.Matrices, hints: Sequence[str]) -> list[Backbone]:
    """List the `hints`, and then the popular backbones that have the model's shapes."""
    alike = [
        backbone
        for backbone in popular().values()
        if all(len(weights.get(shape, ())) >= count for shape, count in backbone.shapes.items())
    ]
    candidates = [*map(named, hints), *sorted(alike, key=lambda backbone: -backbone.megabytes)]
    return list({backbone.name: backbone for backbone in candidates}.values())


class _Comparison:
    """Compares weights with backbones, and fetches each of those once."""

    def __init__(self) -> None:
        self.fetched: dict[str, ancestry.Matrices] = {}
        self.lost: list[str] = []
        """The backbones that could not be fetched."""
        self.is_certain = False

    def likeness(self, backbone: Backbone, weights: ancestry.Matrices) -> float:
        if backbone.name in self.fetched:
            return ancestry.likeness(self.fetched[backbone.name], weights)
        say(f"Comparing the weights with {backbone}, which is downloaded unless it is cached.")
        self.fetched[backbone.name] = {}
        try:
            _, files = snapshot(backbone.repository, None)
        except PubDefError:
            self.lost.append(backbone.name)
            return 0.0
        self.fetched[backbone.name] = ancestry.of_files(files)
        likeness = self.likeness(backbone, weights)
        say(f"The weights' likeness to {backbone.name} is {likeness:.2f}.")
        return likeness

    def likeliest(self, candidates: Sequence[Backbone], weights: ancestry.Matrices) -> Backbone | None:
        """Find the candidate that the weights resemble most, if any. Stop at one that is certain."""
        found = None
        best = ancestry.RELATED
        for backbone in candidates:
            likeness = self.likeness(backbone, weights)
            if likeness > best:
                found = backbone
                best = likeness
            if best >= ancestry.CERTAIN:
                self.is_certain = True
                break
        return found


def find_ancestors(
    weights: ancestry.Matrices, hints: Sequence[str], picked: Sources, *, downloads: bool = True
) -> list[Backbone]:
    """Find the backbones that the weights come from. Each explains layers that those before it do not."""
    comparison = _Comparison()
    found: list[Backbone] = []
    while weights:
        candidates = [backbone for backbone in _candidates(weights, hints) if backbone not in found]
        if not downloads:
            candidates = [backbone for backbone in candidates if backbone.is_on_disk]
        match = comparison.likeliest(candidates, weights)
        if not match:
            break
        found.append(match)
        weights = ancestry.without(weights, comparison.fetched[match.name])
    if comparison.lost and not comparison.is_certain:
        lost = ", ".join(comparison.lost)
        # With no match at all, the user must say where the model comes from anyway.
        messages = picked.doubts if found else picked.notes
        messages.append(f"These could not be fetched, so they were not ruled out as the ancestor: {lost}.")
    return found


def _usable(
    backbones: Mapping[str, Backbone], keys_of: Callable[[Backbone], Keys], kind: str, lost: list[str]
) -> dict[str, Keys]:
    """Return the keys of the backbones that can be used. For each other one, add a sentence to `lost`."""
    found = {}
    for name, backbone in backbones.items():
        try:
            found[name] = keys_of(backbone)
        except PubDefError as error:
            lost.append(f"The {kind} {backbone.name} is left out. {error}")
    return found


def _take_named(picked: Sources, claimed: Backbone, keys: Keys, shows_weights: bool, task: Task) -> None:
    """Add a backbone that the user named, and that the weights do not confirm, as a source all the same."""
    if not shows_weights:
        picked.ancestor = keys
        family = [
            other for other in popular().values() if other.family == claimed.family and other != claimed
        ]
        siblings = {f"sibling-{number}": backbone for number, backbone in enumerate(family, 1)}
        picked.siblings = _usable(siblings, partial(source_keys, task=task), "sibling", picked.notes)
        return
    picked.added["backbone"] = keys
    if picked.ancestor:
        picked.notes.append(
            f"The weights do not come from {claimed.name}, which was named as their backbone."
        )
    else:
        picked.doubts.append(
            f"The weights do not resemble {claimed.name}. If the model comes from no public backbone's "
            f"weights, give --backbone none, and --source {claimed.name} to attack from it."
        )


def _add_defaults(picked: Sources, ancestors: Sequence[Backbone], task: Task) -> None:
    """Add the default backbones, apart from those of an ancestor's own family."""
    families = {ancestor.family for ancestor in ancestors if picked.verified}
    defaults = {name: named(model) for name, model in _catalogue()["defaults"].items()}
    unlike = {name: backbone for name, backbone in defaults.items() if backbone.family not in families}
    picked.defaults = _usable(unlike, partial(default_keys, task=task), "default backbone", picked.doubts)
    if len(picked.defaults) < len(unlike):
        picked.notes.append("To audit without the default backbones, give --no-default-sources.")


def choose(
    task: Task,
    weights: ancestry.Matrices,
    *,
    input_size: tuple[int, int] | None = None,
    backbone: str | None = None,
    origin: str | None = None,
    defaults: bool = True,
) -> Sources:
    """Pick an audit's public sources: the model's ancestors, and the default backbones.

    `backbone` is the ancestor that the user names. `origin` is the hub model that theirs was built as.
    The weights are searched whatever the user says, so a hint can only add a source.
    """
    picked = Sources()
    hints = []
    claimed = None
    if backbone and backbone != SCRATCH:
        hints.append(backbone)
        claimed = named(backbone)
        try:
            claimed_keys = source_keys(claimed, task, input_size)
        except PubDefError as error:
            raise PubDefError(f"The backbone that you named cannot be used. {error}") from error
    if origin:
        hints.append(origin)

    matches = find_ancestors(weights, hints, picked, downloads=defaults or backbone != SCRATCH)
    for match in matches:
        try:
            picked.add_ancestor(source_keys(match, task, input_size))
        except PubDefError as error:
            picked.doubts.append(f"The ancestor seems to be {match.name}, which cannot be used. {error}")
    if claimed and claimed not in matches:
        _take_named(picked, claimed, claimed_keys, bool(weights), task)
    if defaults:
        _add_defaults(picked, matches, task)
    return picked
