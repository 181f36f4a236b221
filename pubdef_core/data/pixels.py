"""One image, as people have it, into uint8 pixels of a task's shape."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pubdef_core.data.dataset import Picture
from pubdef_core.data.layout import is_small, stored_training_shape
from pubdef_core.errors import PubDefError

MAX_PIXELS = 80_000_000
"""A larger file is refused from its header, before it is decoded."""
WHITE = 65535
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


def file_shape(path: Path) -> tuple[int, int, int]:
    """Channels, height and width of the upright image, from the file's header."""
    with _opened(path) as image:
        # Pillow decodes a PNG to look for EXIF data after its pixels, and gives a TIFF's size upright.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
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


def _decode(path: Path, white: int) -> Image.Image:
    """The image as a viewer shows it: upright, 8 bits deep, and on white where it is transparent."""
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if _is_deep(file):
            if (values := np.asarray(image)).max() > white:
                raise PubDefError(f"{path} reaches {values.max()}, above data.white_level. Raise that.")
            return Image.fromarray(np.rint(values / np.float32(white / 255)).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise PubDefError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _centre(size: tuple[int, int], cover: tuple[int, int], crop: tuple[int, int]) -> list[float]:
    """The box of an image that is left by scaling it to cover `cover` and cropping its centre to `crop`.

    All are (width, height). The rounding is that of torchvision's Resize and CenterCrop.
    """
    tight = 0 if cover[0] * size[1] >= cover[1] * size[0] else 1
    scaled = [side * cover[tight] // size[tight] for side in size]
    start = [round((side - kept) / 2) for side, kept in zip(scaled, crop, strict=True)]
    return [(start[axis] + end * crop[axis]) * size[axis] / scaled[axis] for end in (0, 1) for axis in (0, 1)]


def fit(
    picture: Picture, *, task: tuple[int, int, int], stored: tuple[int, int, int], white: int = WHITE
) -> np.ndarray:
    """Give uint8 CHW pixels of shape `stored`, which is the `task`'s shape or its training shape."""
    channels, height, width = stored
    if isinstance(picture, Path):
        image = _decode(picture, white)
    elif picture.shape == (height, width, channels):
        return picture.transpose(2, 0, 1)
    else:
        image = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        left, top, right, bottom = (
            (0, 0, *image.size)
            if is_small(task)
            else _centre(image.size, stored_training_shape(task)[:0:-1], (width, height))
        )
        image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
