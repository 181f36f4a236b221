"""Decides whether two pictures are copies: equal, or different by no more than noise and compression.

Every picture gets a small thumbnail, its sketch. Only pictures with similar sketches are compared in detail.
docs/data.md says which copies the limits below find, and which they miss.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pubdef.inputs.data.dataset import Picture
from pubdef.inputs.data.pixels import decode
from pubdef_core.data.task import Decoding
from pubdef_core.errors import PubDefError

SKETCH_SIDE = 16
COLOUR_SIDE = 4
"""JPEG keeps much less of colour than of brightness."""
DETAIL_SIDE = 128
CANDIDATES = 4
"""How many of the nearest sketches a picture is compared with in detail."""
_DISTANCES_AT_ONCE = 2**22
_BACKGROUNDS = (Decoding(background="white"), Decoding(background="black"), Decoding())


@dataclass(frozen=True)
class Tolerance:
    """How far two copies may differ, in grey levels of 255."""

    root_mean_square: float
    peak: float

    def allows(self, difference: np.ndarray) -> np.ndarray:
        """For each row of differences, whether it is within both limits."""
        overall = np.square(difference).mean(axis=-1) <= self.root_mean_square**2
        everywhere = np.abs(difference).max(axis=-1) <= self.peak
        return overall & everywhere


IN_SKETCH = Tolerance(root_mean_square=3.5, peak=14)
IN_DETAIL = Tolerance(root_mean_square=12, peak=56)
SHARE_OF_CONTRAST = 0.6
"""Faint pictures are all close in grey levels, so a difference must also be small beside what they show."""


@dataclass(frozen=True, slots=True)
class Sketch:
    checksum: bytes
    """Equal for exact copies."""
    levels: np.ndarray | None
    """Brightness and then colour, in one uint8 row. None for a file that cannot be decoded."""


def _is_one_colour(image: Image.Image) -> bool:
    return image.getcolors(maxcolors=1) is not None


def _as_seen(picture: Picture, white: int) -> Image.Image:
    """Decode the picture on a background on which it shows. Cut-outs may differ only in transparency."""
    for decoding in _BACKGROUNDS:
        image = decode(picture, decoding, white)
        if not _is_one_colour(image):
            break
    return image


def _levels(image: Image.Image) -> np.ndarray:
    small = image.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR).convert("YCbCr")
    brightness = np.asarray(small)[..., 0]
    colour = np.asarray(small.reduce(SKETCH_SIDE // COLOUR_SIDE))[..., 1:]
    return np.concatenate([brightness.ravel(), colour.ravel()])


def sketch(picture: Picture, white: int) -> Sketch:
    try:
        image = _as_seen(picture, white).convert("RGB")
    except PubDefError:  # The job that stores it says what is wrong.
        return Sketch(str(picture).encode(errors="replace"), None)
    checksum = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).digest()
    return Sketch(checksum, _levels(image))


def detail(picture: Picture, white: int) -> Image.Image:
    """The picture in grey, at no more than `DETAIL_SIDE` pixels a side."""
    image = _as_seen(picture, white).convert("L")
    size = (min(image.width, DETAIL_SIDE), min(image.height, DETAIL_SIDE))
    return image.resize(size, Image.Resampling.BILINEAR)


def close_sketches(levels: np.ndarray, first: int) -> Iterator[tuple[int, int]]:
    """Pair each row from `first` on with the nearest of the rows before it, if their sketches agree."""
    # Centred, these whole numbers stay exact in float32, so every machine finds the same pairs.
    points = levels.astype(np.float32) - 128
    squares = np.square(points).sum(axis=1)
    limit = IN_SKETCH.root_mean_square**2 * points.shape[1]
    step = max(1, _DISTANCES_AT_ONCE // len(points))
    for start in range(first, len(points), step):
        stop = start + step
        products = points[start:stop] @ points[:stop].T
        distances = squares[start:stop, None] + squares[:stop] - 2 * products
        for row, to_others in enumerate(distances, start):
            close = np.flatnonzero(to_others[:row] <= limit)
            nearest = close[np.argsort(to_others[close], kind="stable")[:CANDIDATES]]
            for other in nearest[IN_SKETCH.allows(points[nearest] - points[row])]:
                yield row, int(other)


def agree_in_detail(one: Image.Image, other: Image.Image) -> bool:
    size = (min(one.width, other.width), min(one.height, other.height))
    first = np.asarray(one.resize(size, Image.Resampling.BILINEAR), np.float64).ravel()
    second = np.asarray(other.resize(size, Image.Resampling.BILINEAR), np.float64).ravel()
    difference = first - second
    contrast = min(first.std(), second.std())
    is_slight = np.sqrt(np.square(difference).mean()) < SHARE_OF_CONTRAST * contrast
    return bool(is_slight and IN_DETAIL.allows(difference))
