"""A short regular expression for a set of paths.

Snakemake keeps a wildcard's constraint inside the file's name, and scans it again for each job. Listing
every output there would make planning quadratic in their number.
"""

import re
from collections import defaultdict
from collections.abc import Iterable


def _either(paths: list[list[str]]) -> str:
    """First parts that are followed by the same things share one alternative, as a grid's sources do."""
    following, leading = defaultdict(list), defaultdict(list)
    for parts in filter(None, paths):
        following[parts[0]].append(parts[1:])
    for first, rests in sorted(following.items()):
        leading[_either(rests)].append(re.escape(first))
    choices = [_group(firsts) + rest for rest, firsts in leading.items()]
    return _group(choices + [""] * ([] in paths))


def _group(choices: list[str]) -> str:
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"


def exactly(paths: Iterable[str]) -> str:
    """Matches these paths and no other."""
    split = [re.split(r"(?=[/.])", path) for path in paths]
    return _either(split) if split else "(?!)"
