"""What the hard-label attacks share: reaching the decision boundary, and estimating its normal there."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core.attacks.queries.oracle import Model, Oracle, QueryResult

PROBE = 0.02
"""A probe's deviation along any one direction, as a share of the current ℓ∞ distance."""
PIXELS_PER_CALL = 2**20
"""Probes of a small batch are stacked until a call to the model holds about this many values."""
RESOLUTION = 2.0**-22
"""Bisection stops here at the latest, as float32 pixels hold little more."""


def per_image(values: Tensor) -> Tensor:
    return values[..., None, None, None]


class BoundarySearch:
    """Asks for the labels of points near `images`, [0, 1] NCHW, and keeps each image's closest wrong one.

    Points come as whole batches, and a mask says which images take part.
    """

    def __init__(
        self, model: Model, images: Tensor, labels: Tensor, *, queries: int, noise: float, seed: int
    ) -> None:
        self.oracle = Oracle(model, images, budget=queries, noise=noise, seed=seed)
        self.images = images
        self.labels = labels.to(images.device)
        self.closest = images.clone()
        self.smallest = images.new_full((len(images),), math.inf)
        # Overshooting the boundary by θ on each of d pixels is up to θ√d along its normal. Probes must
        # reach further than that, or they all get the same answer.
        self.tolerance = PROBE / (2 * math.sqrt(images[0].numel()))
        self.reserve = math.ceil(-math.log2(self.tolerance)) + 4
        """Queries that a round keeps back for its step and its bisection."""

    def result(self) -> QueryResult:
        return QueryResult(self.closest, self.oracle.spent, self.smallest.isfinite(), self.smallest)

    def distance(self, points: Tensor) -> Tensor:
        return (points - self.images).abs().amax((-3, -2, -1))

    def fools(self, points: Tensor, wanted: Tensor) -> Tensor:
        """Ask whether each wanted image's point is misclassified. One with no query left gets False."""
        return self._ask(points[None], (wanted & (self.oracle.remaining > 0))[None])[0]

    def _ask(self, points: Tensor, wanted: Tensor) -> Tensor:
        """`points` is (probe, image, channel, y, x) and `wanted` is (probe, image)."""
        wrong = torch.zeros_like(wanted)
        probes, rows = wanted.nonzero().unbind(1)
        if len(rows):
            wrong[probes, rows] = self.oracle.decisions(points[probes, rows], rows) != self.labels[rows]
            distance, probe = self.distance(points).masked_fill(~wrong, math.inf).min(0)
            nearest = points[probe, torch.arange(len(probe), device=probe.device)]
            self.closest = torch.where(per_image(distance < self.smallest), nearest, self.closest)
            self.smallest = torch.minimum(distance, self.smallest)
        return wrong

    def start(self) -> tuple[Tensor, Tensor]:
        """Return points on the boundary, and the mask of images that have one and need attacking.

        A network often gives all white noise one class, so the random images vary in coarseness too.
        """
        count, channels, height, width = self.images.shape
        everyone = torch.ones_like(self.labels, dtype=torch.bool)
        correct = ~self.fools(self.images, everyone)
        scales = max(height, width).bit_length()
        for attempt in range(self.oracle.budget - 1):
            lacking = self.smallest.isinf()
            if not lacking.any():
                break
            grid = (max(height >> attempt % scales, 1), max(width >> attempt % scales, 1))
            pattern = self.oracle.integers(2, count, channels, *grid).to(self.images)
            self.fools(F.interpolate(pattern, (height, width)), lacking)
        active = correct & self.smallest.isfinite()
        return self.bisect(self.closest, active), active

    def bisect(self, points: Tensor, active: Tensor) -> Tensor:
        """Clip adversarial `points` to the smallest ℓ∞ ball in which they stay so."""

        def clipped(radius: Tensor) -> Tensor:
            return points.clamp(self.images - per_image(radius), self.images + per_image(radius))

        high = self.distance(points)
        low = torch.zeros_like(high)
        while True:
            wide = high - low > (self.tolerance * high).clamp(min=RESOLUTION)
            going = active & wide & (self.oracle.remaining > 0)
            if not going.any():
                return clipped(high)
            middle = (low + high) / 2
            wrong = self.fools(clipped(middle), going)
            low = torch.where(going & ~wrong, middle, low)
            high = torch.where(wrong, middle, high)

    def allowance(self, planned: int, active: Tensor) -> Tensor:
        """Probes for each image in this round. The last round takes what would be too few for another."""
        spare = (self.oracle.remaining - self.reserve).clamp(min=0)
        return torch.where(spare < 1.5 * planned + self.reserve, spare, planned) * active

    def normal(self, points: Tensor, counts: Tensor, draw: Callable[[int], Tensor]) -> Tensor:
        """Σ_b (φ_b − φ̄)·u_b over `counts` probes u about each point, with φ = ±1 for a wrong or right answer.

        This is Eq. 16 of Chen et al. (2020) up to scale. `draw(k)` gives k batches of Gaussian directions.
        """
        scale = per_image(PROBE * self.distance(points)).clamp(min=RESOLUTION)
        signed = torch.zeros_like(points)
        plain = torch.zeros_like(points)
        votes = torch.zeros_like(counts)
        most = int(counts.max())
        stack = max(PIXELS_PER_CALL // points.numel(), 1)
        for first in range(0, most, stack):
            numbers = torch.arange(first, min(first + stack, most), device=points.device)
            wanted = numbers[:, None] < counts
            probes = torch.addcmul(points, scale, draw(len(numbers))).clamp_(0, 1)
            phi = (2 * self._ask(probes, wanted) - 1) * wanted
            u = (probes - points) * per_image(wanted) / scale
            signed += (per_image(phi) * u).sum(0)
            plain += u.sum(0)
            votes += phi.sum(0)
        # With every answer alike the baseline φ̄ would cancel the whole estimate.
        baseline = torch.where(votes.abs() < counts, votes / counts.clamp(min=1), 0)
        return signed - per_image(baseline) * plain
