"""Square Attack, ℓ∞ (Andriushchenko et al. 2020, Algorithms 1 and 2): random search on the scores.

AutoAttack's version cannot be held to a budget per image. It makes three queries more than it is told to,
drops images from the batch without saying which, and reseeds torch's global generator. The tests hold
this one against it.
"""

import math
from bisect import bisect_left

import torch
from torch import Tensor

from pubdef_core.attacks.queries.oracle import Model, Oracle, QueryResult
from pubdef_core.errors import PubDefError

FIRST_SHARE = 0.8
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The share p of the image that a square covers is halved after each of these iterations."""
FULL_RUN = 10_000
"""The budget that `HALVINGS` is stated for. It is rescaled to the budget at hand."""


@torch.no_grad()
def square(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    epsilon: float,
    queries: int,
    noise: float = 0.0,
    seed: int = 0,
) -> QueryResult:
    """Lower z_y − max_{i≠y} zᵢ over the corners of the ε-ball about `images`, which are [0, 1] NCHW.

    An image stops at its first wrong answer. One that is never fooled ends at its lowest margin.
    """
    if epsilon < 0:
        raise PubDefError(f"epsilon cannot be negative, and is {epsilon}.")
    oracle = Oracle(model, images, budget=queries, noise=noise, seed=seed)
    count, channels, height, width = images.shape
    labels = labels.to(images.device)
    low = (images - epsilon).clamp(0, 1)
    high = (images + epsilon).clamp(0, 1)

    def ask(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return each point's margin, and whether it is misclassified."""
        z = oracle.scores(points, rows)
        y = labels[rows, None]
        margin = z.gather(1, y)[:, 0] - z.scatter(1, y, -math.inf).amax(1)
        return margin, z.argmax(1) != y[:, 0]

    x = images.clone()
    margin, fooled = ask(x, torch.arange(count, device=x.device))
    for iteration in range(queries - 1):
        rows = (~fooled).nonzero()[:, 0]
        if not len(rows):
            break
        if iteration == 0:
            stripes = oracle.integers(2, len(rows), channels, 1, width).bool()
            x[rows] = torch.where(stripes, high[rows], low[rows])
            margin[rows], fooled[rows] = ask(x[rows], rows)
            continue
        p = FIRST_SHARE / 2 ** bisect_left(HALVINGS, (iteration - 1) * FULL_RUN / queries)
        side = min(max(round(math.sqrt(p * height * width)), 1), height, width)
        current = x[rows]
        proposal = _propose(oracle, current, low[rows], high[rows], side)
        proposed, wrong = ask(proposal, rows)
        accept = wrong | (proposed < margin[rows])
        x[rows] = torch.where(accept.view(-1, 1, 1, 1), proposal, current)
        margin[rows] = torch.minimum(proposed, margin[rows])
        fooled[rows] = wrong
    return QueryResult(x, oracle.spent, fooled)


def _propose(oracle: Oracle, x: Tensor, low: Tensor, high: Tensor, side: int) -> Tensor:
    """Move a random square of each image to x ± ε, with one sign for each channel."""
    count, channels, height, width = x.shape

    def span(size: int) -> Tensor:
        offset = torch.arange(size, device=x.device) - oracle.integers(size - side + 1, count, 1)
        return (offset >= 0) & (offset < side)

    window = span(height)[:, None, :, None] & span(width)[:, None, None, :]
    up = oracle.integers(2, count, channels, 1, 1).bool()
    # A square that changes nothing would waste its query, so it takes the opposite signs.
    changes = (window & (torch.where(up, high, low) != x)).flatten(1).any(1)
    return torch.where(window, torch.where(up == changes.view(-1, 1, 1, 1), high, low), x)
