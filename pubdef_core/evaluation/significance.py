"""Whether one accuracy is really above another that was measured on the same images."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

LEVEL = 0.05


def chance_of_gain(higher: np.ndarray, lower: np.ndarray) -> float:
    """The one-sided p-value that `higher` exceeds `lower`. Both hold each image's chance of being right.

    For answers of 0 and 1 this is McNemar's exact test; otherwise the normal limit of that sign-flip test.
    """
    gains = (higher - lower)[higher != lower]
    if np.any(np.abs(gains) != 1):
        return NormalDist().cdf(-gains.sum() / math.sqrt(np.square(gains).sum()))
    return float(bdtr(np.count_nonzero(gains < 0), len(gains), 0.5))


def paired_interval(first: np.ndarray, second: np.ndarray, comparisons: int = 1) -> tuple[float, float]:
    """Agresti and Min's 95% interval for the difference of two accuracies, in points.

    It is widened by Bonferroni's correction for the `comparisons` that could have been made.
    """
    gains = first - second
    n = len(first) + 2
    centre = gains.sum() / n
    z = NormalDist().inv_cdf(1 - LEVEL / 2 / comparisons)
    half = z * math.sqrt(((np.square(gains).sum() + 1) / n - centre**2) / n)
    return 100 * max(centre - half, -1), 100 * min(centre + half, 1)


def clearly_above(higher: np.ndarray, lower: np.ndarray, comparisons: int = 1) -> bool:
    """Whether `higher` exceeds `lower` at the 5% level, with Bonferroni's correction for `comparisons`."""
    return chance_of_gain(higher, lower) * comparisons < LEVEL


class Lowest(NamedTuple):
    """The cell in which a model's accuracy is lowest."""

    correct: np.ndarray
    """Each image's chance of being right in it."""
    cells: int
    """How many cells it is the lowest of."""


class Difference(NamedTuple):
    """A difference of two accuracies in points, with its 95% interval and its two-sided p-value."""

    points: float
    low: float
    high: float
    p_value: float


def compare_lowest(first: Lowest, second: Lowest) -> Difference:
    """Compare two models' lowest accuracies, as the first less the second.

    The lowest of many cells is low partly by chance. That flatters the other model, so the evidence that one
    model is ahead is corrected for the number of the other's cells.
    """
    ahead = chance_of_gain(first.correct, second.correct) * second.cells
    behind = chance_of_gain(second.correct, first.correct) * first.cells
    low, _ = paired_interval(first.correct, second.correct, second.cells)
    _, high = paired_interval(first.correct, second.correct, first.cells)
    points = round(100 * float(np.mean(first.correct - second.correct)), 10)
    return Difference(points, low, high, min(1.0, 2 * ahead, 2 * behind))
