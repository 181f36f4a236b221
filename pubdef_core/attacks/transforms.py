"""Input transforms. Each turns views (copy, image, C, H, W) into as many or more, differentiably.

Random choices are drawn for a whole block before each step, so no batch size can change them.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core.attacks.methods import TRANSFORM_COPIES
from pubdef_core.models.serving import through
from pubdef_core.models.settings import Serving


def normalise(gradient: Tensor) -> Tensor:
    """N(g) = g / mean|g| for each image. A zero gradient stays zero."""
    return gradient / gradient.abs().mean((-3, -2, -1), keepdim=True).clamp_min(1e-35)


class Smoothing:
    """TI (Dong et al. 2019): a zero-padded 5×5 Gaussian on each channel.

    The kernel is an outer product, so it is two banded matrices, which beat a depthwise convolution.
    """

    def __init__(self, like: Tensor) -> None:
        self.rows, self.columns = (self._band(size, like.device) for size in like.shape[-2:])

    @staticmethod
    def _band(size: int, device: torch.device) -> Tensor:
        density = torch.exp(-(torch.linspace(-3, 3, 5, device=device) ** 2) / 2)
        offset = torch.arange(size, device=device) - torch.arange(size, device=device)[:, None]
        return (density / density.sum())[offset.clamp(-2, 2) + 2] * (offset.abs() <= 2)

    def __call__(self, gradient: Tensor) -> Tensor:
        return self.rows @ gradient @ self.columns


class Transform:
    """The base of the input transforms. One is made for each block, from its `clean` images and `labels`."""

    def __init__(self, clean: Tensor, labels: Tensor, epsilon: float, generator: torch.Generator) -> None:
        self.clean = clean
        self.labels = labels
        self.epsilon = epsilon
        self.generator = generator

    def rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.clean.device)

    def draw(self) -> None:
        """Make this step's random choices, for every image of the block."""

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        """Transform the (copy, image, C, H, W) views of these `rows` of the block."""
        raise NotImplementedError

    def observe(self, gradients: Tensor, rows: slice) -> None:
        """Receive the gradient of each view. Only an attack's last transform does."""


class Scale(Transform):
    """SI (Lin et al. 2020): x / 2ⁱ for i = 0..4."""

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        scales = 0.5 ** torch.arange(TRANSFORM_COPIES["scale"], device=views.device)
        return (scales.view(-1, 1, 1, 1, 1, 1) * views).flatten(0, 1)


class Admix(Transform):
    """Wang et al. 2021: x + 0.2x′ for three clean images x′ of other classes."""

    def draw(self) -> None:
        others = self.labels[:, None] != self.labels
        # A block of one class has only its own images to offer; they lose to any other class here.
        scores = self.rand(TRANSFORM_COPIES["admix"], *others.shape) + others
        self.partners = scores.argmax(-1)

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        return views + 0.2 * self.clean[self.partners[:, rows]]


class Diverse(Transform):
    """DI (Xie et al. 2019): with probability 0.7, shrink by up to an eighth and pad back at random."""

    chance = 0.7

    def draw(self) -> None:
        applied, shrink, *shifts = self.rand(4, len(self.clean), 1)
        self.sources = []
        self.inside = []
        for side, shift in zip(self.clean.shape[-2:], shifts, strict=True):
            lost = ((shrink * max(side // 8, 1)).floor() + 1).clamp(max=side - 1) * (applied < self.chance)
            position = torch.arange(side, device=lost.device) - (shift * (lost + 1)).floor()
            self.inside.append((position >= 0) & (position < side - lost))
            self.sources.append(self.source(position, side, side - lost))

    def source(self, position: Tensor, side: int, shrunk: Tensor) -> Tensor:
        """The nearest pixel of the whole image, for each position in the shrunk one."""
        return (position * side / shrunk).floor().clamp(0, side - 1).long()

    def _on_black(self, moved: Tensor, rows: slice) -> Tensor:
        """Blacken the padding around the shrunk images."""
        inside_y, inside_x = self.inside
        return moved * (inside_y[rows, None, :, None] & inside_x[rows, None, None, :])

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        ys, xs = self.sources
        index = (ys[rows, :, None] * views.shape[-1] + xs[rows, None, :]).flatten(1)[:, None]
        flat = views.flatten(-2)
        return self._on_black(flat.gather(-1, index.expand_as(flat)).view(views.shape), rows)


class BilinearDiverse(Diverse):
    """DI with a bilinear shrink, which drops no row or column from the gradient."""

    def source(self, position: Tensor, side: int, shrunk: Tensor) -> Tensor:
        """The weight of every pixel of the whole image, for each position in the shrunk one."""
        centres = ((position + 0.5) * side / shrunk - 0.5)[..., None]
        return (1 - (centres - torch.arange(side, device=position.device)).abs()).clamp_min(0)

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        ys, xs = self.sources
        return self._on_black(ys[rows, None] @ views @ xs[rows, None].mT, rows)


class SeldomBilinear(BilinearDiverse):
    """Bilinear DI on fewer steps. A source that shares the target's ancestor needs less variety."""

    chance = 0.3


def _unshuffle(position: Tensor, length: Tensor, cuts: Tensor, order: Tensor) -> tuple[Tensor, ...]:
    """Cut an axis in three at the fractions `cuts` (..., 2), and sort the pieces by `order` (..., 3).

    For each `position` (..., P) afterwards, return its piece's slot, old start and width, and its offset.
    """
    spare = (length - 2).clamp(min=0)
    inner = 1 + (cuts.sort(-1).values * spare).floor() + torch.arange(2, device=cuts.device)
    edges = torch.cat([torch.zeros_like(length), inner.minimum(length), length], -1)
    pieces = order.argsort(-1)
    starts = edges.gather(-1, pieces)
    widths = edges.diff(dim=-1).gather(-1, pieces)
    ends = widths.cumsum(-1)
    slot = (position >= ends[..., :1]).long() + (position >= ends[..., 1:2])
    offset = position - (ends - widths).gather(-1, slot)
    return slot, starts.gather(-1, slot), widths.gather(-1, slot), offset


class ShuffleRotate(Transform):
    """BSR (Wang et al. 2024): shuffle three strips; rotate each by up to 24° and shuffle its thirds.

    The three stages make one map from output to input coordinates, so a view costs one resampling.
    """

    def draw(self) -> None:
        # For each view: the axis; then 2 cuts, 3 ranks and an angle, for the strips and for each strip.
        self.axes = self.rand(TRANSFORM_COPIES["shuffle-rotate"], len(self.clean), 1) < 0.5
        self.choices = self.rand(*self.axes.shape[:2], 4, 6)

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        height, width = views.shape[-2:]
        vertical = self.axes[:, rows]
        strips = self.choices[:, rows, 0]
        blocks = self.choices[:, rows, 1:]
        # u runs across the strips and v along them; both span the longer side, whichever axis they lie on.
        side = max(height, width)
        line = torch.arange(side, device=views.device, dtype=views.dtype)
        across = vertical * (height - width) + float(width)
        along = vertical * (width - height) + float(height)
        strip, start, thickness, u = _unshuffle(line, across, strips[..., :2], strips[..., 2:5])
        lengths = along[..., None].expand(-1, -1, 3, 1)
        _, block_start, _, offset = _unshuffle(line, lengths, blocks[..., :2], blocks[..., 2:5])
        v = (block_start + offset).gather(2, strip[..., None].expand(-1, -1, -1, side))
        angle = (math.radians(24) * (2 * blocks[..., 5] - 1)).gather(2, strip)[..., None]

        # Rotate each strip about its own centre.
        half_u = (thickness[..., None] - 1) / 2
        half_v = (along[..., None] - 1) / 2
        centred_u = u[..., None] - half_u
        centred_v = v - half_v
        u = centred_u * angle.cos() - centred_v * angle.sin()
        v = centred_u * angle.sin() + centred_v * angle.cos()
        coverage = (1 + half_u - u.abs()).clamp(0, 1)  # Beyond its own edges a strip is black.
        u = u.clamp(-half_u, half_u) + half_u + start[..., None]
        v = v + half_v

        def oriented(if_vertical: Tensor, otherwise: Tensor) -> Tensor:
            return if_vertical.where(vertical[..., None], otherwise.mT)[..., :height, :width].flatten(0, 1)

        grid = torch.stack([(2 * oriented(v, u) + 1) / width - 1, (2 * oriented(u, v) + 1) / height - 1], -1)
        images = views.expand(len(vertical), -1, -1, -1, -1).flatten(0, 1)
        sampled = F.grid_sample(images, grid, align_corners=False) * oriented(coverage, coverage)[:, None]
        return sampled.unflatten(0, (len(vertical), -1))


class Neighbours(Transform):
    """MEF (arXiv 2405.16181): neighbour i is x + U(−2ε, 2ε) + 0.15ε·hᵢ, and hᵢ ← N(gᵢ) − 0.9hᵢ."""

    def __init__(self, clean: Tensor, labels: Tensor, epsilon: float, generator: torch.Generator) -> None:
        super().__init__(clean, labels, epsilon, generator)
        # Twenty copies of a block are large, so they are kept in narrow types.
        self.history = clean.new_zeros((TRANSFORM_COPIES["neighbours"], *clean.shape), dtype=torch.bfloat16)
        self.noise = torch.empty_like(self.history, dtype=torch.int8)

    def draw(self) -> None:
        self.noise.random_(-127, 128, generator=self.generator)

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        return views + self.epsilon * (2 / 127 * self.noise[:, rows] + 0.15 * self.history[:, rows].float())

    def observe(self, gradients: Tensor, rows: slice) -> None:
        self.history[:, rows] = normalise(gradients) - 0.9 * self.history[:, rows]


class Served(Transform):
    """The resize and JPEG compression that the target's images go through, with an approximate gradient."""

    def __init__(self, path: Serving) -> None:
        self.path = path

    def apply(self, views: Tensor, rows: slice) -> Tensor:
        return through(views.flatten(0, 1), self.path).reshape(views.shape)


TRANSFORMS: dict[str, type[Transform]] = {
    "scale": Scale,
    "admix": Admix,
    "diverse": Diverse,
    "bilinear": BilinearDiverse,
    "seldom-bilinear": SeldomBilinear,
    "shuffle-rotate": ShuffleRotate,
    "neighbours": Neighbours,
}
