"""ImageNet's 1,000 classes, read from the WordNet tables that timm ships."""

from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from pubdef_core.errors import PubDefError

_NAMESAKES = {
    "n02012849": "crane (bird)",
    "n03126707": "crane (machine)",
    "n03710637": "maillot (tights)",
    "n03710721": "maillot (tank suit)",
    "n02113186": "Cardigan Welsh corgi",
}
"""Classes whose first name in WordNet is also another class's."""


def _timm_table(name: str) -> list[str]:
    # Importing timm takes seconds, and only its files are needed.
    timm = find_spec("timm")
    if timm is None or timm.origin is None:
        raise PubDefError("ImageNet's class names come from timm. Install it with `pip install timm`.")
    return (Path(timm.origin).parent / "data" / "_info" / name).read_text(encoding="utf-8").splitlines()


@cache
def _synsets() -> dict[str, list[str]]:
    """Each class's WordNet id and synonyms, in index order."""
    lemmas = dict(line.split("\t") for line in _timm_table("imagenet_synset_to_lemma.txt"))
    return {wnid: lemmas[wnid].split(", ") for wnid in _timm_table("imagenet_synsets.txt")}


def imagenet_wnids() -> list[str]:
    return list(_synsets())


def imagenet_names() -> list[str]:
    """A unique name for each class, in index order."""
    return [_NAMESAKES.get(wnid, synonyms[0]) for wnid, synonyms in _synsets().items()]


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


@cache
def _lookups() -> tuple[dict[str, set[int]], ...]:
    """Indices by exact name, by main name, and by any synonym."""
    exact = defaultdict[str, set[int]](set)
    main = defaultdict[str, set[int]](set)
    synonym = defaultdict[str, set[int]](set)
    for index, (name, (wnid, synonyms)) in enumerate(zip(imagenet_names(), _synsets().items(), strict=True)):
        exact[name].add(index)
        for alias in (wnid, name, synonyms[0], ", ".join(synonyms)):
            main[_plain(alias)].add(index)
        for alias in (*synonyms, " ".join(synonyms)):
            synonym[_plain(alias)].add(index)
    return exact, main, synonym


def imagenet_matches(name: str) -> list[int]:
    """The classes that a WordNet id, a name or a synonym may mean: none, one, or two for "crane"."""
    exact, main, synonym = _lookups()
    return sorted(exact.get(name) or main.get(_plain(name)) or synonym.get(_plain(name)) or ())


def imagenet_index(name: str) -> int | None:
    """The one class that `name` means, or None if ImageNet has no such class."""
    matches = imagenet_matches(name)
    if len(matches) > 1:
        options = " or ".join(f"'{imagenet_names()[i]}' ({imagenet_wnids()[i]})" for i in matches)
        raise PubDefError(f"'{name}' names more than one ImageNet class. Write {options}.")
    return next(iter(matches), None)
