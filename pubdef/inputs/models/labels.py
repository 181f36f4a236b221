"""Matches a model's outputs to the data's classes, by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from textwrap import shorten
from typing import Literal, NamedTuple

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
    """Normalise a name's case and separators, and a number's leading zeros."""
    words = " ".join(re.sub(r"[\s_/-]+", " ", name.casefold()).split())
    if words.isdecimal():
        return str(int(words))
    return words


class _Spellings(NamedTuple):
    """The names in a label such as "tench, Tinca tinca"."""

    main: set[str]
    """The whole label, and its first part."""
    synonyms: set[str]
    """Each of its parts."""


def _spellings(label: str) -> _Spellings:
    parts = [_key(part) for part in re.split(r",| - ", label)]
    return _Spellings(main={_key(label), parts[0]}, synonyms=set(parts))


def _imagenet_spellings() -> list[_Spellings]:
    from timm.data import ImageNetInfo

    from pubdef.inputs.imagenet import imagenet_names

    info = ImageNetInfo()
    found = [_spellings(info.index_to_description(index, detailed=True)) for index in range(1000)]
    for spellings, synset, name in zip(found, info.label_names(), imagenet_names(), strict=True):
        spellings.main.update({synset, _key(name), _key(name.partition(" (")[0])})
    return found


class _Labels:
    """The names of a model's outputs, for looking them up."""

    def __init__(self, classes: Literal["imagenet"] | Sequence[str]) -> None:
        if classes == "imagenet":
            spellings = _imagenet_spellings()
        else:
            spellings = [_spellings(label) for label in classes]
        self.names = [main | synonyms for main, synonyms in spellings]
        self._by_main_name = defaultdict[str, set[int]](set)
        self._by_synonym = defaultdict[str, set[int]](set)
        for output, (main, synonyms) in enumerate(spellings):
            for name in main:
                self._by_main_name[name].add(output)
            for name in synonyms:
                self._by_synonym[name].add(output)

    def find(self, names: set[str]) -> list[int]:
        """The outputs that have one of these as a main name or, if none does, as a synonym."""
        for table in (self._by_main_name, self._by_synonym):
            outputs = {output for name in names for output in table.get(name, ())}
            if outputs:
                return sorted(outputs)
        return []


def _by_imagenet_index(labels: _Labels, indices: list[int]) -> list[list[int]]:
    """The outputs that fit each of these ImageNet classes.

    Names repeat in ImageNet, so labels that mostly follow its order are matched by their position.
    """
    standard = _imagenet_spellings()
    offset = len(labels.names) - 1000
    agrees = [False] * 1000
    if offset in (0, 1):  # 1 is a background class in front.
        for index, (main, synonyms) in enumerate(standard):
            agrees[index] = bool(labels.names[index + offset] & (main | synonyms))
    if sum(agrees) < 500:
        return [labels.find(standard[index].main) for index in indices]
    found = []
    for index in indices:
        by_position = [index + offset]
        if agrees[index]:
            found.append(by_position)
        else:
            found.append(labels.find(standard[index].main) or by_position)
    return found


def _mend_misspelling(found: list[list[int]], labels: _Labels, task: Task) -> None:
    """Match a lone leftover class and output whose names are close, as "crab" and "cra" in one CIFAR-100."""
    lost = [number for number, outputs in enumerate(found) if not outputs]
    spare = sorted(set(range(len(labels.names))).difference(*found))
    if len(lost) == len(spare) == 1:
        name = _key(task.classes[lost[0]])
        if get_close_matches(name, labels.names[spare[0]], cutoff=0.85):
            found[lost[0]] = spare


def _unnamed(outputs: int, task: Task) -> list[int]:
    """The output of each class, for a model that does not name its outputs."""
    if outputs == 1000 and task.imagenet_indices:
        return task.imagenet_indices
    if outputs != len(task.classes):
        hint = " For an ImageNet model write 'classes: imagenet'." if outputs == 1000 else ""
        names = shorten(", ".join(task.classes), 300, placeholder=" …")
        raise PubDefError(
            f"The model has {outputs} outputs and the data has {len(task.classes)} classes: {names}. "
            f"If one is a typo, correct the labels. {_WAY_OUT}{hint}",
            keys=["classes"],
        )
    return list(range(outputs))


def _summary(classes: Literal["imagenet"] | list[str]) -> str:
    if classes == "imagenet":
        return "ImageNet's"
    if len(classes) > 10:
        return ", ".join([*classes[:10], "…"])
    return ", ".join(classes)


def _one_output_each(found: list[list[int]], task: Task) -> list[int]:
    """Stop if a class fits several outputs, or shares its output with another class."""
    owners: dict[int, str] = {}
    for name, outputs in zip(task.classes, found, strict=True):
        if len(outputs) > 1:
            raise PubDefError(
                f"The class '{name}' fits several of the model's outputs: {outputs}. {_WAY_OUT}",
                keys=["classes"],
            )
        other = owners.setdefault(outputs[0], name)
        if other != name:
            raise PubDefError(
                f"The classes '{other}' and '{name}' both fit output {outputs[0]}. {_WAY_OUT}",
                keys=["classes"],
            )
    return list(owners)


def _named(classes: Literal["imagenet"] | list[str], task: Task) -> list[int]:
    """The output of each class, for a model whose outputs have the names in `classes`."""
    if classes == "imagenet" and task.imagenet_indices:
        return task.imagenet_indices
    if classes != "imagenet" and all(classes.count(name) == 1 for name in task.classes):
        return [classes.index(name) for name in task.classes]
    labels = _Labels(classes)
    found = [labels.find({_key(name)}) or labels.find(_spellings(name).main) for name in task.classes]
    if task.imagenet_indices:
        by_index = _by_imagenet_index(labels, task.imagenet_indices)
        found = [first or second for first, second in zip(by_index, found, strict=True)]
    numbers = [str(number) for number in range(len(labels.names))]
    if not any(found) and list(map(_key, task.classes)) == numbers:
        return list(range(len(numbers)))  # The data has no names to go by.
    _mend_misspelling(found, labels, task)
    lost = [name for name, outputs in zip(task.classes, found, strict=True) if not outputs]
    if lost:
        raise PubDefError(
            f"The model has no output for {len(lost)} of the data's classes ({', '.join(lost[:5])}). "
            f"Its classes are {_summary(classes)}. {_WAY_OUT}",
            keys=["classes"],
        )
    return _one_output_each(found, task)


def match_classes(classes: Classes, outputs: int, task: Task) -> list[int] | None:
    """For each class of the task, the output that scores it. None means that the order is the same."""
    if classes is None or classes == [f"LABEL_{number}" for number in range(outputs)]:
        order = _unnamed(outputs, task)
    else:
        named = 1000 if classes == "imagenet" else len(classes)
        if named != outputs:
            raise PubDefError(
                f"The model has {outputs} outputs, but its 'classes' has {named} names. {_WAY_OUT}",
                keys=["classes"],
            )
        order = _named(classes, task)
    if order == list(range(outputs)):
        return None
    return order


def count_outputs(classes: Classes, task: Task) -> int:
    """How many classes a model has, going by their names. One that answers with labels does not show it."""
    if classes == "imagenet":
        return 1000
    return len(classes or task.classes)


def output_counts(classes: Classes, task: Task) -> set[int]:
    """The numbers of scores that a model may give for an image."""
    counts = {count_outputs(classes, task)}
    if task.imagenet_indices and not classes:
        counts.add(1000)
    return counts


def class_finder(classes: Classes, task: Task) -> Callable[[str], int | None]:
    """A function from a name that a model answers to the index of the task's class.

    A class of the model's that the task lacks gives `len(task.classes)`, and an unknown name gives None.
    """
    if classes is None:
        names = task.classes
        labels = _Labels(names)
    elif classes == "imagenet":
        names = []
        labels = _Labels(classes)
    else:
        names = classes
        labels = _Labels(names)
    outputs = count_outputs(classes, task)
    order = (classes and match_classes(classes, outputs, task)) or list(range(outputs))
    class_of_output = {output: index for index, output in enumerate(order)}

    def find(name: str) -> int | None:
        if name in task.classes and name not in names:
            return task.classes.index(name)
        found = [names.index(name)] if names.count(name) == 1 else labels.find({_key(name)})
        meant = {class_of_output.get(output, len(order)) for output in found}
        if len(meant) != 1:
            return None
        return meant.pop()

    return find
