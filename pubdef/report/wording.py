"""Lists of names in a sentence."""

from collections.abc import Sequence


def first_few(names: Sequence[str], shown: int = 4) -> str:
    """Join the first names and count the rest, as in "a, b, c, d and 3 more"."""
    listed = ", ".join(names[:shown])
    if len(names) > shown:
        return f"{listed} and {len(names) - shown} more"
    return listed


def joined(names: Sequence[str]) -> str:
    """Join all the names, as in "a, b and c"."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"
