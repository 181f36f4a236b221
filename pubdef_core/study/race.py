"""The schedule of `search: race`: every cell runs on a few images, and only the lowest go on."""

from itertools import pairwise
from typing import NamedTuple

FINALISTS = 3
SCHEDULE = {50: (0.25, 8), 200: (0.06, FINALISTS), 800: (0.03, FINALISTS)}
"""After so many images, this share of the cells may go on for each target, or this number if that is more.
Fifty images cannot order cells that are five points apart, and an audit has half a dozen of those."""


class Rung(NamedTuple):
    start: int
    stop: int
    """Positions in a shuffled order of the test images."""
    kept: int


def rungs(images: int, cells: int) -> list[Rung]:
    """A rung runs only where it is much shorter than the whole, and can drop a cell."""
    found: list[Rung] = []
    for start, stop in pairwise([0, *SCHEDULE]):
        if 3 * stop > images or (found[-1].kept if found else cells) <= FINALISTS:
            break
        share, least = SCHEDULE[stop]
        found.append(Rung(start, stop, min(cells, max(least, round(share * cells)))))
    return found
