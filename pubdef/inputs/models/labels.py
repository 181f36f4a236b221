"""Which output of a model scores each class of the data."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from textwrap import shorten
from typing import Literal

from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError

Classes = Literal["imagenet"] | list[str] | None

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100 = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard
lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear
pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark
shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
DATASET_CLASSES: dict[str, Classes] = {
    "cifar10": _CIFAR10.split(),
    "cifar100": _CIFAR100.split(),
    "imagenet": "imagenet",
}
_WAY_OUT = "Give the model 'classes': the data's name for each of its outputs, in order."


def _key(name: str) -> str:
    words = " ".join(re.sub(r"[\s_/-]+", " ", name.casefold()).split())
    return str(int(words)) if words.isdecimal() else words


def _spellings(label: str) -> tuple[set[str], set[str]]:
    """A label such as "tench, Tinca tinca" has main names (all of it, its first part) and synonyms."""
    parts = [_key(part) for part in re.split(r",| - ", label)]
    return {_key(label), parts[0]}, set(parts)


def _imagenet_spellings() -> list[tuple[set[str], set[str]]]:
    from timm.data import ImageNetInfo

    from pubdef.inputs.imagenet import imagenet_names

    info = ImageNetInfo()
    found = [_spellings(info.index_to_description(index, detailed=True)) for index in range(1000)]
    for (main, _), synset, name in zip(found, info.label_names(), imagenet_names(), strict=True):
        main |= {synset, _key(name), _key(name.partition(" (")[0])}
    return found


class _Labels:
    """A model's labels, looked up by main name and then by synonym."""

    def __init__(self, spellings: Sequence[tuple[set[str], set[str]]]) -> None:
        self.names = [main | synonyms for main, synonyms in spellings]
        self._tiers: list[dict[str, set[int]]] = [defaultdict(set), defaultdict(set)]
        for output, kinds in enumerate(spellings):
            for tier, names in zip(self._tiers, kinds, strict=True):
                for name in names:
                    tier[name].add(output)

    def find(self, names: set[str]) -> list[int]:
        found = (sorted({output for name in names for output in tier.get(name, ())}) for tier in self._tiers)
        return next(filter(None, found), [])


def _by_imagenet_index(labels: _Labels, indices: list[int]) -> list[list[int]]:
    """Names repeat in ImageNet, so a list that follows its order is read by position."""
    standard, offset = _imagenet_spellings(), len(labels.names) - 1000
    agrees = [False] * 1000
    if offset in (0, 1):  # 1 is a background class in front.
        agrees = [bool(labels.names[n + offset] & set.union(*names)) for n, names in enumerate(standard)]
    if sum(agrees) < 500:
        return [labels.find(standard[index][0]) for index in indices]
    return [[n + offset] if agrees[n] else labels.find(standard[n][0]) or [n + offset] for n in indices]


def _mend_misspelling(found: list[list[int]], labels: _Labels, task: Task) -> None:
    """One class and one output left over, with nearly one name: Hugging Face's CIFAR-100 has "cra"."""
    lost = [number for number, outputs in enumerate(found) if not outputs]
    spare = sorted(set(range(len(labels.names))).difference(*found))
    if len(lost) == len(spare) == 1:
        near = get_close_matches(_key(task.classes[lost[0]]), labels.names[spare[0]], cutoff=0.85)
        found[lost[0]] = spare if near else []


def _unnamed(outputs: int, task: Task) -> list[int]:
    if outputs == 1000 and task.imagenet_indices:
        return task.imagenet_indices
    if outputs != len(task.classes):
        hint = " For an ImageNet model write 'classes: imagenet'." if outputs == 1000 else ""
        names = shorten(", ".join(task.classes), 300, placeholder=" …")
        raise PubDefError(
            f"The model has {outputs} outputs and the data has {len(task.classes)} classes: {names}. "
            f"If one is a typo, correct the labels. {_WAY_OUT}{hint}"
        )
    return list(range(outputs))


def _named(classes: Literal["imagenet"] | list[str], task: Task) -> list[int]:
    if classes == "imagenet" and task.imagenet_indices:
        return task.imagenet_indices
    if classes != "imagenet" and all(classes.count(name) == 1 for name in task.classes):
        return [classes.index(name) for name in task.classes]
    labels = _Labels(_imagenet_spellings() if classes == "imagenet" else list(map(_spellings, classes)))
    found = [labels.find({_key(name)}) or labels.find(_spellings(name)[0]) for name in task.classes]
    if task.imagenet_indices:
        by_index = _by_imagenet_index(labels, task.imagenet_indices)
        found = [first or second for first, second in zip(by_index, found, strict=True)]
    numbers = [str(number) for number in range(len(labels.names))]
    if not any(found) and list(map(_key, task.classes)) == numbers:
        return list(range(len(numbers)))  # The data has no names to go by.
    _mend_misspelling(found, labels, task)
    if lost := [name for name, outputs in zip(task.classes, found, strict=True) if not outputs]:
        own = (
            "ImageNet's"
            if classes == "imagenet"
            else ", ".join(classes[:10]) + (", …" if len(classes) > 10 else "")
        )
        raise PubDefError(
            f"The model has no output for {len(lost)} of the data's classes ({', '.join(lost[:5])}). "
            f"Its classes are {own}. {_WAY_OUT}"
        )
    owners: dict[int, str] = {}
    for name, outputs in zip(task.classes, found, strict=True):
        if len(outputs) > 1:
            raise PubDefError(
                f"The class '{name}' fits several of the model's outputs: {outputs}. {_WAY_OUT}"
            )
        if (other := owners.setdefault(outputs[0], name)) != name:
            raise PubDefError(f"The classes '{other}' and '{name}' both fit output {outputs[0]}. {_WAY_OUT}")
    return list(owners)


def match_classes(classes: Classes, outputs: int, task: Task) -> list[int] | None:
    """For each class of the task, the output that scores it. None means that the order is the same."""
    if classes is None or classes == [f"LABEL_{number}" for number in range(outputs)]:
        order = _unnamed(outputs, task)
    elif (named := 1000 if classes == "imagenet" else len(classes)) != outputs:
        raise PubDefError(f"The model has {outputs} outputs, but its 'classes' has {named} names. {_WAY_OUT}")
    else:
        order = _named(classes, task)
    return None if order == list(range(outputs)) else order


def count_outputs(classes: Classes, task: Task) -> int:
    """For a model that answers with labels, and so does not show how many it has."""
    return 1000 if classes == "imagenet" else len(classes or task.classes)


def output_counts(classes: Classes, task: Task) -> set[int]:
    """How many scores a model may give."""
    return {count_outputs(classes, task), *([1000] if task.imagenet_indices and not classes else [])}


def class_finder(classes: Classes, task: Task) -> Callable[[str], int | None]:
    """From a name that a model answers to the task's class, or to one past them for another of `classes`."""
    names = task.classes if classes is None else [] if classes == "imagenet" else classes
    labels = _Labels(_imagenet_spellings() if classes == "imagenet" else list(map(_spellings, names)))
    outputs = count_outputs(classes, task)
    order = (classes and match_classes(classes, outputs, task)) or list(range(outputs))

    def find(name: str) -> int | None:
        if name in task.classes and name not in names:
            return task.classes.index(name)
        found = [names.index(name)] if names.count(name) == 1 else labels.find({_key(name)})
        meant = {order.index(output) if output in order else len(order) for output in found}
        return meant.pop() if len(meant) == 1 else None

    return find
