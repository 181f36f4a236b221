"""Turns labels as people write them into class indices. An ambiguous label is an error, never a guess."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal

from pubdef.inputs.data.dataset import Classes
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.imagenet import imagenet_index, imagenet_names, imagenet_wnids
from pubdef_core.errors import PubDefError, suggest

MAX_CLASSES = 100_000
Labels = Mapping[str, str]
"""Each distinct label, and where it is first written."""


def resolve_labels(
    labels: Labels,
    spec: DataSpec,
    *,
    own: list[str] | None = None,
    kind: str | None = None,
    spelled: Mapping[str, str] | None = None,
) -> tuple[Classes, dict[str, int]]:
    """Give the classes and each label's index among them.

    `own` is the class list that comes with the data. `kind` is "name" or "index" where the format settles it.
    `spelled` gives names as they are on disk, where a Mac writes an accent as a character of its own.
    """
    if spec.label_type:
        kind = spec.label_type
    elif spec.label_base is not None:
        kind = "index"
    base = spec.label_base or 0
    if spec.classes == "imagenet":
        classes = Classes(imagenet_names(), list(range(1000)))
        return classes, _match(labels, classes.names, imagenet_index, kind, base)
    names = spec.classes or own
    if not names:
        if kind == "name" or (kind is None and not any(_is_number(label) for label in labels)):
            names = _names_from(labels, spelled or {})
        else:
            names = _numbered_from(labels, spec)
            kind = "index"
    if len(names) < 2:
        raise PubDefError(
            f"{next(iter(labels.values()))}: '{names[0]}' is the only class. List them all under "
            "data.classes or, if the labels are in a table, name it under data.labels.",
            keys=["data.classes", "data.labels"],
        )
    return _recognise(names), _match(labels, names, _finder(names), kind, base)


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d{1,2})?", label) is not None


def as_index(label: str) -> int | None:
    """The whole number that a label spells, or None. Programs write 3 as 3.0, 3,00 or 3.000000e+00 too."""
    if not _is_number(label) or re.fullmatch(r".*[.,]\d{3}", label):
        return None  # 1.000 and 1,000 could be one or a thousand.
    number = Decimal(label.replace(",", "."))
    rounded = int(number.as_tuple().exponent) > 0  # 1.2E+03 has lost its last digits.
    if rounded or number != int(number):
        return None
    return int(number)


def _plain(name: str) -> str:
    """Normalise a name's case, spaces, underscores and final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split()).rstrip(".")


def _names_from(labels: Labels, spelled: Mapping[str, str]) -> list[str]:
    """The labels in the order that torchvision's ImageFolder gives them."""
    spellings: dict[str, str] = {}
    for label, place in labels.items():
        other = spellings.setdefault(_plain(label), label)
        if other != label:
            raise PubDefError(
                f"{place}: '{label}' and '{other}' may be one class or two. "
                "Spell them alike, or list the classes under data.classes.",
                keys=["data.classes"],
            )
    return sorted(labels, key=lambda label: spelled.get(label, label))


def _numbered_from(labels: Labels, spec: DataSpec) -> list[str]:
    """Name the classes by their numbers, up to the highest label."""
    for label, place in labels.items():
        number = as_index(label)
        if number is None or not 0 <= number < MAX_CLASSES:
            raise PubDefError(
                f"{place}: the label '{label}' is not a class index, and numbers are read as indices. "
                "Correct it or, if the labels are names, set data.label_type to 'name'.",
                keys=["data.label_type"],
            )
    numbers = [as_index(label) or 0 for label in labels]
    if min(numbers) == 1 and spec.label_base is None:
        raise PubDefError(
            f"{next(iter(labels.values()))}: the labels run from 1 to {max(numbers)}, so they count from 1 "
            "or class 0 has no image. Set data.label_base to 1 or 0.",
            keys=["data.label_base"],
        )
    return [str(number) for number in range(spec.label_base or 0, max(*numbers, 1) + 1)]


def _recognise(names: list[str]) -> Classes:
    """Classes named by ImageNet's WordNet ids get its names."""
    if all(re.fullmatch(r"n\d{8}", name) for name in names):
        known = {wnid: index for index, wnid in enumerate(imagenet_wnids())}
        if known.keys() >= set(names):
            indices = [known[name] for name in names]
            display = imagenet_names()
            return Classes([display[index] for index in indices], indices)
    return Classes(names)


def _finder(names: list[str]) -> Callable[[str], int | None]:
    """A function from a label to its index: by its exact spelling, or loosely if that is unambiguous."""
    exact = {name: index for index, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for name, index in exact.items():
        if _plain(name) in loose:
            loose[_plain(name)] = None
        else:
            loose[_plain(name)] = index
    return lambda label: exact.get(label, loose.get(_plain(label)))


def _read_as_names(labels: Labels, find: Callable[[str], int | None]) -> dict[str, int]:
    indices = {}
    for label, place in labels.items():
        try:
            index = find(label)
        except PubDefError as error:
            raise PubDefError(f"{place}: {error}") from None
        if index is not None:
            indices[label] = index
    return indices


def _read_as_indices(labels: Labels, classes: int, base: int) -> dict[str, int]:
    indices = {}
    for label in labels:
        number = as_index(label)
        if number is not None and 0 <= number - base < classes:
            indices[label] = number - base
    return indices


def _advice(label: str, names: list[str], kind: str | None, base: int) -> str:
    """What to do about a label that is neither a class's name nor its index."""
    if kind == "index" or (kind is None and _is_number(label)):
        advice = f"Indices are whole numbers from {base} to {len(names) - 1 + base}."
        if as_index(label) == len(names) and not base:
            advice += " If the labels count from 1, set data.label_base to 1."
        return advice
    suggestion = suggest(label, names)
    if len(suggestion) < 300:
        return suggestion
    return "Correct it, or add it to data.classes."


def _match(
    labels: Labels, names: list[str], find: Callable[[str], int | None], kind: str | None, base: int
) -> dict[str, int]:
    """Give each label's index. Either all the labels are names, or all are indices that start at `base`."""
    by_name: dict[str, int] = {}
    by_index: dict[str, int] = {}
    if kind != "index":
        by_name = _read_as_names(labels, find)
    if kind != "name":
        by_index = _read_as_indices(labels, len(names), base)

    if len(by_name) == len(by_index) == len(labels) and by_name != by_index:
        label = next(label for label in labels if by_name[label] != by_index[label])
        raise PubDefError(
            f"{labels[label]}: '{label}' is the name of one class and the index of another, "
            f"'{names[by_index[label]]}'. Set data.label_type to 'name' or 'index'.",
            keys=["data.label_type"],
        )
    matched = max(by_name, by_index, key=len)
    if len(matched) == len(labels):
        return matched

    label = next(label for label in labels if label not in matched)
    if label in by_name or label in by_index:
        advice = "The labels mix class names and indices. Use one kind."
    else:
        advice = _advice(label, names, kind, base)
    keys = [key for key in ("data.label_base", "data.classes") if key in advice]
    raise PubDefError(f"{labels[label]}: the label '{label}' fits no class. {advice}", keys=keys)
