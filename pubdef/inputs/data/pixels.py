"""Decodes, resizes and crops one image into uint8 pixels of a task's shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pubdef.inputs.data.dataset import Picture
from pubdef_core.data.layout import is_small
from pubdef_core.data.task import Decoding, Interpolation
from pubdef_core.errors import PubDefError

MAX_PIXELS = 80_000_000
"""A larger file is refused from its header, before it is decoded."""
WHITE = 65535
"""The value of white in a 16-bit file, unless the study sets `white_level`."""
PHOTO_SHARE = 7 / 8
"""The share of its short side that a photograph's centre crop keeps by default."""
DEFAULT = Decoding()
ALIASED: Interpolation = "bilinear-aliased"
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")
_QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Shrink it or remove it."
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PubDefError(too_large)
            yield image
    except PubDefError:
        raise
    except Image.DecompressionBombError:
        raise PubDefError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise PubDefError(
            f"{path} cannot be read as an image ({error}). Save it again as PNG or JPEG, or remove it."
        ) from error


def file_shape(path: Path, upright: bool | None = None) -> tuple[int, int, int]:
    """Channels, height and width, from the file's header."""
    with _opened(path) as image:
        # Pillow decodes a PNG to look for EXIF data after its pixels, and gives a TIFF's size upright.
        orientation = None
        if upright and "exif" in image.info:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        width, height = image.size
        if orientation in _QUARTER_TURNS:
            width, height = height, width
        channels = 1 if image.mode in _GREY_MODES else 3
        return channels, height, width


def _has_16_bits(file: Image.Image) -> bool:
    return file.mode.startswith("I;16") or (file.mode == "I" and file.format == "PPM")


def check_range(files: Sequence[Path]) -> None:
    """Stop if all 16-bit files are dark. They likely hold fewer bits, and would keep few grey levels."""
    peak = 0
    example = None
    for path in files:
        with _opened(path) as file:
            if _has_16_bits(file):
                peak = max(peak, int(np.asarray(file).max()))
                example = path
        if peak > WHITE // 4:
            return
    if peak:
        raise PubDefError(
            f"16-bit images such as {example} reach only {peak} of {WHITE}, or {round(peak / 257)} of 255 "
            f"grey levels. Set data.white_level to the value of white: {2 ** peak.bit_length() - 1} if they "
            f"hold {peak.bit_length()} bits, or {WHITE} if they are just dark.",
            keys=["data.white_level"],
        )


def decode(picture: Picture, decoding: Decoding = DEFAULT, white: int = WHITE) -> Image.Image:
    """Give an 8-bit grey or RGB image. By default a file is read as torchvision's ImageFolder reads it."""
    if not isinstance(picture, Path):
        if picture.shape[2] == 1:
            return Image.fromarray(picture[..., 0])
        return Image.fromarray(picture)
    with _opened(picture) as file:
        image = ImageOps.exif_transpose(file) if decoding.upright else file.copy()
        if _has_16_bits(file):
            values = np.asarray(image)
            if values.max() > white:
                raise PubDefError(
                    f"{picture} reaches {values.max()}, above data.white_level, which is {white}. "
                    "Raise data.white_level.",
                    keys=["data.white_level"],
                )
            return Image.fromarray(np.rint(values / np.float32(white / 255)).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise PubDefError(f"{picture} has 32-bit pixels, of unknown range. Save it with 8 or 16 bits.")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if decoding.background:
                image = Image.alpha_composite(Image.new("RGBA", image.size, decoding.background), image)
        if image.mode in ("L", "RGB"):
            return image
        return image.convert("RGB")


def with_defaults(decoding: Decoding, shape: tuple[int, ...]) -> Decoding:
    """Fill in the unset keys. Small images are stretched, and larger ones cropped as photographs are."""
    crop = decoding.crop or ("stretch" if is_small(shape) else "centre")
    default_share: float = 1
    if crop == "centre" and not is_small(shape):
        default_share = PHOTO_SHARE
    filled = {
        "crop": crop,
        "crop_share": decoding.crop_share or default_share,
        "interpolation": decoding.interpolation or "bilinear",
    }
    return decoding.model_copy(update=filled)


def scaled_size(size: tuple[int, ...], final: tuple[int, ...], decoding: Decoding) -> tuple[int, int]:
    """The size to scale to before the middle is cropped to `final`. It rounds as torchvision does."""
    cover = [int(side / (decoding.crop_share or 1) + 0.01) for side in final]
    if decoding.crop == "centre":
        tight = 0 if cover[0] * size[1] >= cover[1] * size[0] else 1
        cover = [side * cover[tight] // size[tight] for side in size]
    return cover[0], cover[1]


def _aliased(image: Image.Image, scaled: tuple[int, int], box: tuple[int, int, int, int]) -> Image.Image:
    """Scale bilinearly without antialiasing, as OpenCV does, and crop to `box`."""
    pixels = np.atleast_3d(np.asarray(image))
    left, top, right, bottom = box
    for kept, side in ((np.arange(top, bottom), scaled[1]), (np.arange(left, right), scaled[0])):
        last = len(pixels) - 1
        places = ((kept + 0.5) * len(pixels) / side - 0.5).clip(0, last)
        before = places.astype(int)
        after = np.minimum(before + 1, last)
        share = (places - before)[:, None, None]
        pixels = ((1 - share) * pixels[before] + share * pixels[after]).swapaxes(0, 1)
    return decode(np.rint(pixels).astype(np.uint8))


def reshape(
    image: Image.Image, final: tuple[int, int], kept: tuple[int, int], decoding: Decoding
) -> Image.Image:
    """Scale it for the size `final`, and cut out its middle, of the size `kept`. Both are (width, height)."""
    filled = with_defaults(decoding, final)
    scaled = scaled_size(image.size, final, filled)
    left, top = (round((side - wanted) / 2) for side, wanted in zip(scaled, kept, strict=True))
    box = (left, top, left + kept[0], top + kept[1])
    if filled.interpolation == ALIASED:
        return _aliased(image, scaled, box)
    resample = Image.Resampling[str(filled.interpolation).upper()]
    if decoding.crop_share and math.prod(scaled) <= MAX_PIXELS:
        return image.resize(scaled, resample).crop(box)
    # Scaling only the box is quicker, though a pixel may round differently than in a resize and a crop.
    x0, y0, x1, y1 = (edge * image.size[n % 2] / scaled[n % 2] for n, edge in enumerate(box))
    return image.resize(kept, resample, (x0, y0, x1, y1))


def _preprocessed(
    image: Image.Image, own: Callable[[Image.Image], Image.Image], size: tuple[int, int], picture: Picture
) -> Image.Image:
    """Apply the model's own preprocessing, which must give this (width, height)."""
    image = own(image)
    if image.size != size:
        name = picture if isinstance(picture, Path) else "an image"
        raise PubDefError(
            f"The model's preprocessing makes {name} {image.height}×{image.width}, and others "
            f"{size[1]}×{size[0]}. Have it give one size, or set data.crop.",
            keys=["data.crop"],
        )
    return image


def _padded(pixels: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Pad by reflection, where the picture has no margin of its own for training to crop from."""
    lacking = [whole - side for whole, side in zip(shape, pixels.shape, strict=True)]
    if not any(lacking):
        return pixels
    return np.pad(pixels, [(n // 2, n - n // 2) for n in lacking], "reflect")


def fit(
    picture: Picture,
    *,
    task: tuple[int, int, int],
    stored: tuple[int, int, int],
    white: int = WHITE,
    decoding: Decoding = DEFAULT,
    own: Callable[[Image.Image], Image.Image] | None = None,
) -> np.ndarray:
    """Give uint8 CHW pixels of shape `stored`, which is the `task`'s shape or its larger training shape.

    `own` is a model's own preprocessing. It takes the place of our resizing and cropping.
    """
    channels, height, width = stored
    keeps_its_size = not own and not decoding.crop_share
    if keeps_its_size and not isinstance(picture, Path) and picture.shape == (height, width, channels):
        return picture.transpose(2, 0, 1)
    image = decode(picture, decoding, white)
    final = (task[2], task[1])
    if own:
        image = _preprocessed(image, own, final, picture)
    image = image.convert("L" if channels == 1 else "RGB")
    if not own and not (keeps_its_size and image.size == (width, height)):
        kept = final
        if with_defaults(decoding, task).crop == "centre" and not decoding.crop_share:
            kept = (width, height)  # The default crop leaves a margin, which training images keep.
        image = reshape(image, final, kept, decoding)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return _padded(pixels, stored)
