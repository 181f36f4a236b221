"""The way from a client to a deployed model: a resize and JPEG, done by Pillow on 8-bit images."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pubdef_core.models.settings import Serving

_LUMA = (0.299, 0.587, 0.114)


def _serve_one(pixels: np.ndarray, path: Serving) -> np.ndarray:
    channels_last = pixels.transpose(1, 2, 0)
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else channels_last)
    size = image.size
    if path.resize:
        image = image.resize(path.resize[::-1], Image.Resampling.BILINEAR)
    if path.jpeg:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=path.jpeg)
        image = Image.open(file)
    return np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR))).transpose(2, 0, 1)


def whole_levels(images: np.ndarray) -> np.ndarray:
    """Round images on the 0..255 scale to uint8, as they would be sent."""
    if images.dtype == np.uint8:
        return images
    return np.rint(images).clip(0, 255).astype(np.uint8)


def serve(images: np.ndarray, path: Serving) -> np.ndarray:
    """Send NCHW images in 0..255 along the path. Return the uint8 images that the model is shown."""
    return np.stack([_serve_one(pixels, path) for pixels in whole_levels(images)])


def _resized(x: Tensor, size: tuple[int, ...]) -> Tensor:
    if x.shape[-2:] == size:
        return x
    return F.interpolate(x, size, mode="bilinear", antialias=True)


def _without_rounding(x: Tensor, path: Serving) -> Tensor:
    """The path's linear part. Without its rounding, JPEG only halves the resolution of the colours."""
    served = _resized(x, path.resize or x.shape[-2:])
    if path.jpeg and x.shape[1] == 3:
        luma = (served * served.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        halved = F.avg_pool2d(served - luma, 2, ceil_mode=True)
        colours = F.interpolate(halved, scale_factor=2, mode="bilinear")
        served = luma + colours[..., : luma.shape[2], : luma.shape[3]]
    return _resized(served, x.shape[-2:])


def through(x: Tensor, path: Serving) -> Tensor:
    """`serve` for [0, 1] floats, with the gradient of its linear part (BPDA, Athalye et al. 2018)."""
    exact = torch.from_numpy(serve(255 * x.detach().float().cpu().numpy(), path)).to(x.device) / 255
    if not x.requires_grad:
        return exact
    linear = _without_rounding(x, path)
    return exact + (linear - linear.detach())
