"""The schedule of `search: race`: every cell runs on a few images, and only the lowest go on."""

from itertools import pairwise
from typing import NamedTuple

SCHEDULE = {50: 0.25, 200: 0.06, 800: 0.03}
"""After so many images, this share of the cells goes on, for each target."""
LEAST_KEPT = 3


class Heat(NamedTuple):
    start: int
    stop: int
    """Positions in a shuffled order of the test images."""
    kept: int


def heats(images: int, cells: int) -> list[Heat]:
    """A heat runs only where it is much shorter than the whole, and can drop a cell."""
    found: list[Heat] = []
    for start, stop in pairwise([0, *SCHEDULE]):
        if 3 * stop > images or (found[-1].kept if found else cells) <= LEAST_KEPT:
            break
        found.append(Heat(start, stop, max(LEAST_KEPT, round(SCHEDULE[stop] * cells))))
    return found
