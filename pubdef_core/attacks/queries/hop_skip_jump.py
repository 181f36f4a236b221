"""HopSkipJump, ℓ∞ (Chen, Jordan and Wainwright 2020, Algorithm 2): a walk along the decision boundary.

Foolbox's and ART's versions count iterations and have no cap on queries, so neither can be held to a
budget per image. The tests hold this one against Foolbox's.

The paper's probes have length dist/d, or dist/d^1.5 on each pixel, which float32 rounds away on a large
image. Ours are `boundary.PROBE`·dist on each pixel, which also needs fewer bisections.
"""

import math
from itertools import count

import torch
from torch import Tensor

from pubdef_core.attacks.queries.boundary import BoundarySearch, per_image
from pubdef_core.attacks.queries.oracle import Model, QueryResult

FIRST_PROBES = 100
MOST_PROBES = 10_000
HALVINGS = 10
"""A step that is still not adversarial after this many is given up, and the next round tries afresh."""


@torch.no_grad()
def hop_skip_jump(
    model: Model, images: Tensor, labels: Tensor, *, queries: int, noise: float = 0.0, seed: int = 0
) -> QueryResult:
    """Find a close misclassified point from hard labels. `images` are [0, 1] NCHW.

    Round t estimates the normal from 100√t probes, steps dist/√t along its sign, halves the step until it
    is adversarial, and bisects back to the boundary.
    """
    search = BoundarySearch(model, images, labels, queries=queries, noise=noise, seed=seed)
    x, active = search.start()
    for t in count(1):
        probes = search.allowance(min(int(FIRST_PROBES * math.sqrt(t)), MOST_PROBES), active)
        if not probes.any():
            break
        direction = search.normal(x, probes, lambda k: search.oracle.normal(k, *images.shape)).sign()
        step = per_image(search.distance(x)) / math.sqrt(t) * direction
        waiting = probes > 0
        for halving in range(HALVINGS):
            stepped = (x + step / 2**halving).clamp(0, 1)
            wrong = search.fools(stepped, waiting)
            x = torch.where(per_image(wrong), stepped, x)
            waiting = waiting & ~wrong
        x = search.bisect(x, (probes > 0) & ~waiting)
    return search.result()
