"""One image, as people have it, into uint8 pixels of a task's shape."""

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
PHOTO_SHARE = 7 / 8
DEFAULT = Decoding()
ALIASED: Interpolation = "bilinear-aliased"
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")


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
        tags = image.getexif() if upright and "exif" in image.info else {}
        turned = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        return 1 if image.mode in _GREY_MODES else 3, height, width


def _is_deep(file: Image.Image) -> bool:
    return file.mode.startswith("I;16") or (file.mode == "I" and file.format == "PPM")


def check_range(files: Sequence[Path]) -> None:
    """16-bit files that are all dark likely hold fewer bits, and would shrink to a few grey levels."""
    peak, example = 0, None
    for path in files:
        with _opened(path) as file:
            if _is_deep(file):
                peak, example = max(peak, int(np.asarray(file).max())), path
        if peak > WHITE // 4:
            return
    if peak:
        raise PubDefError(
            f"16-bit images such as {example} reach only {peak} of {WHITE}, or {round(peak / 257)} of 255 "
            f"grey levels. Set data.white_level to the value of white: {2 ** peak.bit_length() - 1} if they "
            f"hold {peak.bit_length()} bits, or {WHITE} if they are just dark."
        )


def decode(picture: Picture, decoding: Decoding = DEFAULT, white: int = WHITE) -> Image.Image:
    """Grey or RGB with 8 bits, by default as torchvision's ImageFolder reads it."""
    if not isinstance(picture, Path):
        return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
    with _opened(picture) as file:
        image = ImageOps.exif_transpose(file) if decoding.upright else file.copy()
        if _is_deep(file):
            if (values := np.asarray(image)).max() > white:
                raise PubDefError(f"{picture} reaches {values.max()}, above data.white_level. Raise that.")
            return Image.fromarray(np.rint(values / np.float32(white / 255)).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise PubDefError(f"{picture} has 32-bit pixels, of unknown range. Save it with 8 or 16 bits.")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if decoding.background:
                image = Image.alpha_composite(Image.new("RGBA", image.size, decoding.background), image)
        return image if image.mode in ("L", "RGB") else image.convert("RGB")


def with_defaults(decoding: Decoding, shape: tuple[int, ...]) -> Decoding:
    crop = decoding.crop or ("stretch" if is_small(shape) else "centre")
    share = decoding.crop_share or (PHOTO_SHARE if crop == "centre" and not is_small(shape) else 1)
    found = {"crop": crop, "crop_share": share, "interpolation": decoding.interpolation or "bilinear"}
    return decoding.model_copy(update=found)


def scaled_size(size: tuple[int, ...], final: tuple[int, ...], decoding: Decoding) -> tuple[int, int]:
    """What `size` is scaled to before its middle is cut to `final`. It rounds as torchvision does."""
    cover = [int(side / (decoding.crop_share or 1) + 0.01) for side in final]
    if decoding.crop == "centre":
        tight = 0 if cover[0] * size[1] >= cover[1] * size[0] else 1
        cover = [side * cover[tight] // size[tight] for side in size]
    return cover[0], cover[1]


def _aliased(image: Image.Image, scaled: tuple[int, int], box: tuple[int, int, int, int]) -> Image.Image:
    """The `box` of the scaled picture. Each pixel comes from its four nearest, however far it shrinks."""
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
    way = with_defaults(decoding, final)
    scaled = scaled_size(image.size, final, way)
    left, top = (round((side - wanted) / 2) for side, wanted in zip(scaled, kept, strict=True))
    box = (left, top, left + kept[0], top + kept[1])
    if way.interpolation == ALIASED:
        return _aliased(image, scaled, box)
    resample = Image.Resampling[str(way.interpolation).upper()]
    if decoding.crop_share and math.prod(scaled) <= MAX_PIXELS:
        return image.resize(scaled, resample).crop(box)
    # Scaling the box alone is quicker. It may round a pixel otherwise than an owner's two steps do.
    x0, y0, x1, y1 = (edge * image.size[n % 2] / scaled[n % 2] for n, edge in enumerate(box))
    return image.resize(kept, resample, (x0, y0, x1, y1))


def fit(
    picture: Picture,
    *,
    task: tuple[int, int, int],
    stored: tuple[int, int, int],
    white: int = WHITE,
    decoding: Decoding = DEFAULT,
    own: Callable[[Image.Image], Image.Image] | None = None,
) -> np.ndarray:
    """Give uint8 CHW pixels of shape `stored`, which is the `task`'s shape or its training shape.

    `own` gives the picture that a model's own preprocessing shows to its network.
    """
    channels, height, width = stored
    as_it_is = not own and not decoding.crop_share
    if as_it_is and not isinstance(picture, Path) and picture.shape == (height, width, channels):
        return picture.transpose(2, 0, 1)
    image, final = decode(picture, decoding, white), (task[2], task[1])
    if own and (image := own(image)).size != final:
        raise PubDefError(
            f"The model's preprocessing makes {picture if isinstance(picture, Path) else 'an image'} "
            f"{image.height}×{image.width}, and others {task[1]}×{task[2]}. Have it give one size, or set "
            "data.crop."
        )
    image = image.convert("L" if channels == 1 else "RGB")
    if not own and not (as_it_is and image.size == (width, height)):
        has_margin = with_defaults(decoding, task).crop == "centre" and not decoding.crop_share
        image = reshape(image, final, (width, height) if has_margin else final, decoding)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    # Where the picture leaves no margin for training to crop from, its mirror image is one.
    lacking = [whole - side for whole, side in zip(stored, pixels.shape, strict=True)]
    return np.pad(pixels, [(n // 2, n - n // 2) for n in lacking], "reflect") if any(lacking) else pixels
