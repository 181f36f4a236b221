"""The minimum-norm ℓ2 attack of Carlini and Wagner (2017, §VI-A), which Zhou et al. use in §4.1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pubdef_core.errors import PubDefError

SLACK = 1e-4
"""Added to the confidence. The optimum lies on the boundary, where a rounding error would undo success."""
PROGRESS = 1e-4
"""An image stops when a tenth of the steps lowers its loss by less than this share."""
BETA_1 = 0.9
BETA_2 = 0.999
ADAM_EPSILON = 1e-8


def _short_of_majority(z: Tensor, margin: float) -> Tensor:
    """Measure how far each class is from a majority that wins by `margin`, from (voter, image, class) logits.

    It sums the shortfalls of the voters that are nearest to it, and is negative once they have none.
    """
    first, second = z.topk(2).values.split(1, -1)
    gaps = second.where(z == first, first) - z + margin
    nearest = gaps.topk(len(z) // 2 + 1, 0, largest=False).values
    return nearest.relu().sum(0).where(nearest[-1] > 0, nearest[-1])


def carlini_wagner(
    model: Callable[[Tensor], Tensor],
    images: Tensor,
    labels: Tensor,
    *,
    targets: Tensor | None = None,
    confidence: float = 0.0,
    steps: int = 10_000,
    searches: int = 9,
    learning_rate: float = 0.01,
    initial_constant: float = 1e-3,
) -> Tensor:
    """Minimise ‖x′ − x‖² + c·max(M(x′) + κ, 0) over x′ = (tanh w + 1)/2, with a search for each image's c.

    M = z_y − max_{i≠y} zᵢ, or max_{i≠t} zᵢ − z_t with `targets`; κ is `confidence`. `images` are [0, 1] NCHW.
    The result is the closest x′ seen with M < −κ, off the 8-bit grid, or the clean image if there was none.
    A `model` that gives (voter, image, class) logits is a vote: a majority must pick one class, each by κ.
    """
    if steps < 1 or searches < 1 or confidence < 0:
        raise PubDefError(
            "Carlini–Wagner needs steps and searches of 1 or more, and confidence of 0 or more."
        )
    images = images.detach()
    if targets is not None:
        labels = targets
    classes = labels.to(images.device)[:, None]

    def shortfall(x: Tensor, classes: Tensor) -> Tensor:
        """M + κ, which is negative on success."""
        z = model(x)
        if z.ndim == 3:
            gaps = _short_of_majority(z, confidence + SLACK)
            if targets is None:
                return gaps.scatter(1, classes, math.inf).min(1).values
            return gaps.gather(1, classes)[:, 0]
        own = z.gather(1, classes)[:, 0]
        rival = z.scatter(1, classes, -math.inf).max(1).values
        if targets is None:
            return own - rival + (confidence + SLACK)
        return rival - own + (confidence + SLACK)

    result = images.clone()
    with torch.no_grad():
        rows = (shortfall(images, classes) >= 0).nonzero()[:, 0]
    if not len(rows):
        return result
    x = images[rows]
    classes = classes[rows]
    best = x
    smallest = x.new_full((len(x),), math.inf)
    c = torch.full_like(smallest, initial_constant)
    low = torch.zeros_like(c)
    high = torch.full_like(c, math.inf)
    for _ in range(searches):
        found, squared = _descend(shortfall, x, classes, c, steps, learning_rate)
        best = torch.where((squared < smallest).view(-1, 1, 1, 1), found, best)
        smallest = torch.minimum(squared, smallest)
        succeeded = squared.isfinite()
        low = torch.where(succeeded, low, c)
        high = torch.where(succeeded, c, high)
        c = torch.where(high.isfinite(), (low + high) / 2, 10 * c)
    result[rows] = best
    return result


@torch.no_grad()
def _descend(
    shortfall: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    classes: Tensor,
    c: Tensor,
    steps: int,
    learning_rate: float,
) -> tuple[Tensor, Tensor]:
    """Run Adam at fixed c. Return each image's closest success and its ‖x′ − x‖², which is inf for none."""
    found = x.clone()
    found_squared = torch.full_like(c, math.inf)
    # The rest is kept only for the `rows` that are still making progress.
    rows = torch.arange(len(x), device=x.device)
    best = found.clone()
    smallest = found_squared.clone()
    lowest = smallest.clone()
    previous = smallest.clone()
    # (tanh w + 1)/2 = sigmoid(2w), which is one kernel. So the variable is u = 2w, at twice the rate.
    u = torch.logit(x, eps=5e-7)
    m = torch.zeros_like(x)
    v = torch.zeros_like(x)
    interval = math.ceil(steps / 10)

    for step in range(steps):
        with torch.enable_grad():
            adversarial = u.requires_grad_().sigmoid()
            gap = shortfall(adversarial, classes)
        delta = adversarial - x
        squared = delta.square().sum((1, 2, 3))
        slope = c * (gap >= 0)
        (gradient,) = torch.autograd.grad((adversarial, gap), u, (delta.mul_(2), slope))

        closer = (gap < 0) & (squared < smallest)
        best = torch.where(closer.view(-1, 1, 1, 1), adversarial, best)
        smallest = torch.where(closer, squared, smallest)
        # One image's loss swings about the hinge, so progress is judged by its lowest since the last check.
        lowest = torch.minimum(lowest, torch.addcmul(squared, slope, gap))

        m.lerp_(gradient, 1 - BETA_1)
        v.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        correction = math.sqrt(1 - BETA_2 ** (step + 1))
        rate = 2 * learning_rate * correction / (1 - BETA_1 ** (step + 1))
        u.addcdiv_(m, v.sqrt().add_(ADAM_EPSILON * correction / 2), value=-rate)

        if step % interval == 0:
            found[rows] = best
            found_squared[rows] = smallest
            going = (lowest <= (1 - PROGRESS) * previous).nonzero()[:, 0]
            if not len(going):
                break
            state = (rows, x, classes, c, u.detach(), m, v, best, smallest, lowest)
            rows, x, classes, c, u, m, v, best, smallest, previous = (part[going] for part in state)
            lowest = torch.full_like(c, math.inf)

    found[rows] = best
    found_squared[rows] = smallest
    return found, found_squared
