"""Recognises the names that people give to splits, in folders, arrays and tables."""

import re

from pubdef.inputs.data.settings import Split

SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
FILLERS = frozenset({"set", "data", "dataset", "images", "image", "imgs", "img", "files", "split"})
"""Words that say nothing of what the images show."""
_JOINED = re.compile(f"({'|'.join(SPLIT_WORDS)})({'|'.join(sorted(FILLERS))})")


def words(name: str) -> set[str]:
    """`training_set`, `TrainingSet` and `trainingset2` all have the words `training` and `set`."""
    found: set[str] = set()
    for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name):
        joined = _JOINED.fullmatch(word.lower())
        if joined:
            found.update(joined.groups())
        else:
            found.add(word.lower())
    return found


def split_in(name: str) -> Split | None:
    """The split that a name mentions, if it mentions just one."""
    splits = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    if len(splits) != 1:
        return None
    return splits.pop()


def other_words(name: str) -> set[str]:
    return words(name) - SPLIT_WORDS.keys()


def names_only_a_split(name: str) -> bool:
    """True of `test_set`, and not of `test_tube`."""
    return split_in(name) is not None and other_words(name) <= FILLERS
