"""Labels as people write them, into class indices. Where two readings differ, the study must choose."""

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
    kind = spec.label_type or ("index" if spec.label_base is not None else kind)
    if spec.classes == "imagenet":
        classes = Classes(imagenet_names(), list(range(1000)))
        return classes, _match(labels, classes.names, imagenet_index, kind, spec.label_base or 0)
    if not (names := spec.classes or own):
        if kind == "name" or (kind is None and not any(_is_number(label) for label in labels)):
            names = _names_from(labels, spelled or {})
        else:
            names, kind = _numbered_from(labels, spec), "index"
    if len(names) < 2:
        raise PubDefError(
            f"{next(iter(labels.values()))}: '{names[0]}' is the only class. List them all under "
            "data.classes or, if the labels are in a table, name it under data.labels."
        )
    return _recognise(names), _match(labels, names, _finder(names), kind, spec.label_base or 0)


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d{1,2})?", label) is not None


def as_index(label: str) -> int | None:
    """Programs write 3 as 3.0, 3,00 or 3.000000e+00 too."""
    if not _is_number(label) or re.fullmatch(r".*[.,]\d{3}", label):
        return None  # 1.000 and 1,000 could be one or a thousand.
    number = Decimal(label.replace(",", "."))
    rounded = int(number.as_tuple().exponent) > 0  # 1.2E+03 has lost its last digits.
    return int(number) if number == int(number) and not rounded else None


def _plain(name: str) -> str:
    """A name without the differences that typing it again brings."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split()).rstrip(".")


def _names_from(labels: Labels, spelled: Mapping[str, str]) -> list[str]:
    """The labels in the order that torchvision's ImageFolder gives them."""
    spellings: dict[str, str] = {}
    for label, place in labels.items():
        if (other := spellings.setdefault(_plain(label), label)) != label:
            raise PubDefError(
                f"{place}: '{label}' and '{other}' may be one class or two. "
                "Spell them alike, or list the classes under data.classes."
            )
    return sorted(labels, key=lambda label: spelled.get(label, label))


def _numbered_from(labels: Labels, spec: DataSpec) -> list[str]:
    for label, place in labels.items():
        if (number := as_index(label)) is None or not 0 <= number < MAX_CLASSES:
            raise PubDefError(
                f"{place}: the label '{label}' is not a class index, and numbers are read as indices. "
                "Correct it or, if the labels are names, set data.label_type to 'name'."
            )
    numbers = [as_index(label) or 0 for label in labels]
    if min(numbers) == 1 and spec.label_base is None:
        raise PubDefError(
            f"{next(iter(labels.values()))}: the labels run from 1 to {max(numbers)}, so they count from 1 "
            "or class 0 has no image. Set data.label_base to 1 or 0."
        )
    return [str(number) for number in range(spec.label_base or 0, max(*numbers, 1) + 1)]


def _recognise(names: list[str]) -> Classes:
    """Classes named by ImageNet's WordNet ids get its names."""
    if all(re.fullmatch(r"n\d{8}", name) for name in names):
        known = {wnid: index for index, wnid in enumerate(imagenet_wnids())}
        if known.keys() >= set(names):
            indices, display = [known[name] for name in names], imagenet_names()
            return Classes([display[index] for index in indices], indices)
    return Classes(names)


def _finder(names: list[str]) -> Callable[[str], int | None]:
    exact = {name: index for index, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for name, index in exact.items():
        loose[_plain(name)] = None if _plain(name) in loose else index
    return lambda label: exact.get(label, loose.get(_plain(label)))


def _match(
    labels: Labels, names: list[str], find: Callable[[str], int | None], kind: str | None, base: int
) -> dict[str, int]:
    by_name, by_index = {}, {}
    for label, place in labels.items():
        try:
            if kind != "index" and (found := find(label)) is not None:
                by_name[label] = found
        except PubDefError as error:
            raise PubDefError(f"{place}: {error}") from None
        if kind != "name" and (number := as_index(label)) is not None and 0 <= number - base < len(names):
            by_index[label] = number - base

    if len(by_name) == len(by_index) == len(labels) and by_name != by_index:
        label = next(label for label in labels if by_name[label] != by_index[label])
        raise PubDefError(
            f"{labels[label]}: '{label}' is the name of one class and the index of another, "
            f"'{names[by_index[label]]}'. Set data.label_type to 'name' or 'index'."
        )
    decoding = max(by_name, by_index, key=len)
    if len(decoding) == len(labels):
        return decoding

    label = next(label for label in labels if label not in decoding)
    if label in by_name or label in by_index:
        advice = "The labels mix class names and indices. Use one kind."
    elif kind == "index" or (kind is None and _is_number(label)):
        advice = f"Indices are whole numbers from {base} to {len(names) - 1 + base}."
        if as_index(label) == len(names) and not base:
            advice += " If the labels count from 1, set data.label_base to 1."
    else:
        advice = suggest(label, names)
        advice = advice if len(advice) < 300 else "Correct it, or add it to data.classes."
    raise PubDefError(f"{labels[label]}: the label '{label}' fits no class. {advice}")
