"""Augmentation of whole batches, on their device. Images are NCHW."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _rand(like: Tensor, generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=like.device)


def shift_and_flip(x: Tensor, generator: torch.Generator, *, shift: int, flip: bool) -> Tensor:
    """Pad by `shift`, crop back at a random place and mirror half, in one gather."""
    count, channels, height, width = x.shape
    draws = _rand(x, generator, 3, count, 1)
    top, left = (draws[:2] * (2 * shift + 1)).long()
    columns = torch.arange(width, device=x.device)
    if flip:
        columns = torch.where(draws[2] < 0.5, width - 1 - columns, columns)
    columns = left + columns
    rows = (top + torch.arange(height, device=x.device)) * (width + 2 * shift)
    index = (rows[:, :, None] + columns[:, None, :]).view(count, 1, -1)
    return F.pad(x, (shift,) * 4).flatten(2).gather(2, index.expand(-1, channels, -1)).view(x.shape)


def resized_crop(x: Tensor, generator: torch.Generator, *, min_area: float, flip: bool) -> Tensor:
    """Enlarge a random part, with an aspect ratio between 3:4 and 4:3, to the full size."""
    area, ratio, left, top, mirror = _rand(x, generator, 5, len(x))
    area = min_area + (1 - min_area) * area
    ratio = ((2 * ratio - 1) * math.log(4 / 3)).exp()
    width = (area * ratio).sqrt().clamp(max=1)
    height = (area / ratio).sqrt().clamp(max=1)
    zero = torch.zeros_like(area)
    sign = 1 - 2 * ((mirror < 0.5) & flip)
    theta = [width * sign, zero, (2 * left - 1) * (1 - width), zero, height, (2 * top - 1) * (1 - height)]
    grid = F.affine_grid(torch.stack(theta, 1).view(-1, 2, 3), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def colour_jitter(x: Tensor, generator: torch.Generator, strength: float) -> Tensor:
    brightness, contrast, saturation = 1 + strength * (2 * _rand(x, generator, 3, len(x), 1, 1, 1) - 1)
    x = x * brightness
    x = x.mean((1, 2, 3), keepdim=True).lerp(x, contrast)
    return x.mean(1, keepdim=True).lerp(x, saturation).clamp(0, 1)


def cutmix(x: Tensor, targets: Tensor, origin: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Apply CutMix (Yun et al. 2019) twice, each time with probability ½. `targets` are class probabilities.

    An image takes its box from another of the same `origin`, so clean images and different attacks never mix.
    """
    count, _, height, width = x.shape
    unmixed = x
    unmixed_targets = targets
    for _ in range(2):
        lot, applied, lam, *centre = _rand(x, generator, 5, count, 1)
        # Sorted by origin and then at random, each image's neighbour is a random one of its own kind.
        order = (origin + lot[:, 0] / 2).argsort()
        partner = torch.empty_like(order).scatter_(0, order, order.roll(1))
        half = (1 - lam).sqrt() / 2 * (applied < 0.5) * (origin[partner] == origin)[:, None]
        rows, columns = (
            ((torch.arange(side, device=x.device) + 0.5) / side - middle).abs() < half
            for side, middle in zip((height, width), centre, strict=True)
        )
        x = unmixed[partner].where(rows[:, None, :, None] & columns[:, None, None, :], x)
        area = rows.sum(1, keepdim=True) * columns.sum(1, keepdim=True) / (height * width)
        targets = targets.lerp(unmixed_targets[partner], area)
    return x, targets


def corrupt(x: Tensor, generator: torch.Generator) -> Tensor:
    """Blur, contrast, brightness, Gaussian noise and impulses, each on a random 40% of the images."""
    applied, severity = _rand(x, generator, 2, 5, len(x), 1, 1, 1)
    blur, contrast, brightness, noise, impulse = (applied < 0.4) * severity
    x = x.lerp(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), blur)
    x = x.lerp(x.mean((1, 2, 3), keepdim=True), 0.7 * contrast) + 0.3 * brightness
    x = x + 0.2 * noise * torch.randn(x.shape, generator=generator, device=x.device)
    lots = _rand(x, generator, *x.shape)
    return (lots < 0.05 * impulse).float().where(lots < 0.1 * impulse, x).clamp(0, 1)
