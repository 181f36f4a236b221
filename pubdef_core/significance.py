"""Whether one accuracy is really above another that was measured on the same images."""

import math
from statistics import NormalDist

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


def paired_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Agresti and Min's 95% interval for the difference of two accuracies, in points."""
    gains, n = first - second, len(first) + 2
    centre = gains.sum() / n
    half = NormalDist().inv_cdf(1 - LEVEL / 2) * math.sqrt(((np.square(gains).sum() + 1) / n - centre**2) / n)
    return 100 * max(centre - half, -1), 100 * min(centre + half, 1)


def clearly_above(higher: np.ndarray, lower: np.ndarray, comparisons: int = 1) -> bool:
    """At the 5% level, with Bonferroni's correction for the `comparisons` that could have been made."""
    return chance_of_gain(higher, lower) * comparisons < LEVEL
