"""Whole-pixel crops and flips, which a training store keeps so that they replay exactly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pubdef_core.data.layout import is_small


def padding(shape: tuple[int, ...]) -> int:
    """How far a crop may reach past a small image's edge: 4 pixels of 32."""
    if not is_small(shape):
        return 0
    return min(shape[-2:]) // 8


def draw_crops(
    rng: np.random.Generator, stored: tuple[int, ...], shape: tuple[int, ...], *, shift: int, flip: bool
) -> np.ndarray:
    """Draw (top, left, flip) for images of shape `stored` (n, C, H, W), reaching `shift` past the edges."""
    room = np.subtract(stored[-2:], shape[-2:])
    lowest = (-shift, -shift, 0)
    highest = (*(room + shift), int(flip))
    return rng.integers(lowest, highest, (stored[0], 3), np.int16, endpoint=True)


def crop_and_flip(images: np.ndarray, crops: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut a window of `shape` from each image. Whatever lies outside the image is black."""
    corners = crops[:, :2].astype(np.intp)
    overhang = (corners + shape[-2:] - images.shape[-2:]).max()
    pad = int(max(0, -corners.min(), overhang))
    if pad:
        images = np.pad(images, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    windows = sliding_window_view(images, shape[-2:], axis=(2, 3))
    cut = windows[np.arange(len(images)), :, corners[:, 0] + pad, corners[:, 1] + pad]
    mirrored = crops[:, 2] == 1
    cut[mirrored] = cut[mirrored][..., ::-1]
    return np.ascontiguousarray(cut)
