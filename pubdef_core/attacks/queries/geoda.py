"""GeoDA, ℓ∞ (Rahmati et al. 2020, Algorithm 1): the boundary as a plane with a low-frequency normal.

ART's version takes its budget only as a guide, fails on NumPy 2 and writes a cache into the working folder.

Its probes have a fixed deviation. Ours scale with the distance, and bisection is fine enough for them to
straddle the boundary (see `boundary.PROBE`).
"""

import math

import torch
from torch import Tensor

from pubdef_core.attacks.queries.boundary import BoundarySearch, per_image
from pubdef_core.attacks.queries.oracle import Model, QueryResult

FREQUENCIES = 10
"""Probes lie in the lowest 10×10 cosine frequencies of each channel."""
LAMBDA = 0.6
"""The rate of convergence that the division of queries among rounds assumes."""
FEWEST_PROBES = 70
GROWTH = (1, 1.25, 1.5, 2, 4, 8, 16, 64)
"""Multiples of the current distance at which the line search looks for a wrong answer."""


@torch.no_grad()
def geoda(
    model: Model, images: Tensor, labels: Tensor, *, queries: int, noise: float = 0.0, seed: int = 0
) -> QueryResult:
    """Find a close misclassified point from hard labels. `images` are [0, 1] NCHW.

    Each round adds its probes to the estimate w of the normal, then moves to x + r·sign(w) with the least
    r that is adversarial.
    """
    search = BoundarySearch(model, images, labels, queries=queries, noise=noise, seed=seed)
    down, across = (_cosines(size).to(images) for size in images.shape[2:])

    def draw(k: int) -> Tensor:
        return down.T @ search.oracle.normal(k, *images.shape[:2], len(down), len(across)) @ across

    x, active = search.start()
    w = torch.zeros_like(images)
    for planned in _rounds(queries, search.reserve):
        probes = search.allowance(planned, active)
        if not probes.any():
            break
        w += search.normal(x, probes, draw)
        step = per_image(search.distance(x)) * w.sign()
        waiting = probes > 0
        for multiple in GROWTH:
            stepped = (images + multiple * step).clamp(0, 1)
            wrong = search.fools(stepped, waiting)
            x = torch.where(per_image(wrong), stepped, x)
            waiting = waiting & ~wrong
        x = search.bisect(x, (probes > 0) & ~waiting)
    return search.result()


def _cosines(size: int) -> Tensor:
    """The lowest rows of the orthonormal DCT-II, as (frequency, position)."""
    frequency = torch.arange(min(FREQUENCIES, size))[:, None]
    basis = torch.cos(math.pi * frequency * (torch.arange(size) + 0.5) / size)
    return basis / basis.norm(dim=1, keepdim=True)


def _rounds(queries: int, reserve: int) -> list[int]:
    """N_t ∝ λ^(−2t/3), over as many rounds as leave the first its fewest probes."""
    plan = [queries]
    while True:
        weights = [LAMBDA ** (-2 * t / 3) for t in range(len(plan) + 1)]
        first = (queries - (len(weights) + 1) * reserve) / sum(weights)
        if first < FEWEST_PROBES:
            return plan
        plan = [round(first * weight) for weight in weights]
