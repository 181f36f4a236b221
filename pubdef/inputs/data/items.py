"""Reads the items of a torch or Hugging Face dataset as pictures and labels.

Error messages start in lower case, since the caller puts the item's name before them.
"""

import io
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from pubdef.inputs.data.pixels import decode
from pubdef_core.errors import PubDefError

IMAGE_KEYS = ("image", "img", "images", "pixel_values", "x")
LABEL_KEYS = ("label", "labels", "target", "class", "category", "y")

_ROUNDING = 1e-4


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # A tensor. NumPy has no bfloat16.
        value = value.detach().cpu()
        if value.is_floating_point():
            value = value.float()
        return np.asarray(value.numpy())
    return np.asarray(value)


def _levels(pixels: np.ndarray) -> np.ndarray:
    """Convert floats in [0, 1], or integers in 0..255, to uint8."""
    white = 255 if pixels.dtype.kind in "ui" else 1
    low = float(pixels.min())
    high = float(pixels.max())
    if not -_ROUNDING <= low <= high <= white + _ROUNDING:
        raise PubDefError(
            f"its image has {pixels.dtype} pixels from {low:g} to {high:g}, as if it were normalised. Floats "
            "in [0, 1] or integers in 0..255 are expected. Take the normalisation out of the dataset, and "
            "give it as the model's 'mean' and 'std', or in its 'preprocess'.",
            keys=["mean", "std", "preprocess"],
        )
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)


def _from_array(value: Any) -> Image.Image:
    pixels = _as_array(value)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    axes = [axis for axis in (0, 2) if pixels.ndim == 3 and pixels.shape[axis] in (1, 3, 4)]
    if pixels.dtype.kind not in "buif" or not axes or not pixels.size:
        raise PubDefError(
            f"its image is a {type(value).__name__} of shape {pixels.shape}. Give a PIL image, or pixels as "
            "(H, W), (H, W, C) or (C, H, W)."
        )
    # Where both would fit, a tensor has its channels first and an array last.
    is_tensor = hasattr(value, "detach")
    if axes == [0] or (axes == [0, 2] and np.ndim(value) == 3 and is_tensor):
        pixels = pixels.transpose(1, 2, 0)
    return decode(_levels(pixels))


def _in_a_mode_of_png(image: Image.Image) -> Image.Image:
    """Convert the image to a mode that PNG can store."""
    if image.mode in ("I", "F"):
        raise PubDefError("its image has 32-bit pixels, of unknown range. Give it 8 or 16 bits.")
    if image.mode.startswith("I;16"):
        return Image.fromarray(np.asarray(image).astype(np.uint16))
    if image.has_transparency_data:
        return image.convert("RGBA")
    if image.mode in ("L", "RGB"):
        return image
    if image.mode == "1":
        return image.convert("L")
    return image.convert("RGB")


def _from_file(file: io.BytesIO | str | PathLike[str]) -> Image.Image:
    with Image.open(file) as image:
        return _in_a_mode_of_png(image.copy())


def picture_of(value: Any) -> Image.Image:
    """Make a picture of a PIL image, an array, a file's path, or an undecoded Hugging Face image."""
    if isinstance(value, Mapping) and "bytes" in value:
        value = value["bytes"] or value["path"]
    if isinstance(value, bytes):
        return _from_file(io.BytesIO(value))
    if isinstance(value, str | PathLike):
        return _from_file(value)
    if isinstance(value, Image.Image):
        return _in_a_mode_of_png(value)
    return _from_array(value)


def orientation_of(picture: Image.Image) -> Image.Exif:
    """The picture's EXIF orientation, without its other tags. No other tag affects decoding."""
    tags = Image.Exif()
    turn = picture.getexif().get(ExifTags.Base.Orientation, 1)
    if turn != 1:
        tags[ExifTags.Base.Orientation] = turn
    return tags


def label_of(value: Any) -> int | str:
    """A class's name or index. A row of one number, and a one-hot row, give an index."""
    if isinstance(value, str):
        return str(value)
    values = _as_array(value).ravel()
    if values.dtype.kind in "buif":
        if len(values) == 1 and float(values[0]).is_integer():
            return int(values[0])
        if np.isin(values, (0, 1)).all() and values.sum() == 1:
            return int(values.argmax())
    raise PubDefError(f"its label is {value!r:.60}, and each image needs one class, by its index or name.")


def _class_columns(dataset: Any) -> dict[str, list[str]]:
    """Hugging Face's `ClassLabel` features, with their names."""
    features = getattr(dataset, "features", None)
    if not isinstance(features, Mapping):
        return {}
    return {key: list(feature.names) for key, feature in features.items() if hasattr(feature, "names")}


def _key(item: Mapping[str, Any], usual: tuple[str, ...], fitting: list[str]) -> str:
    """The first `usual` key that the item has, or else the only key whose value is `fitting`."""
    for key in usual:
        if key in item:
            return key
    if len(fitting) != 1:
        raise PubDefError(f"it has the entries {', '.join(map(str, item))}. Name one '{usual[0]}'.")
    return fitting[0]


def _label_key(item: Mapping[str, Any], dataset: Any) -> str:
    return _key(item, LABEL_KEYS, [key for key in _class_columns(dataset) if key in item])


def _inner(dataset: Any) -> Iterator[Any]:
    """The datasets inside torch's Subset and ConcatDataset. Any other dataset yields itself."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        yield from _inner(dataset.dataset)
    elif hasattr(dataset, "cumulative_sizes"):
        for part in dataset.datasets:
            yield from _inner(part)
    else:
        yield dataset


def read_item(dataset: Any, row: int) -> tuple[Image.Image, int | str]:
    item = dataset[row]
    if isinstance(item, Mapping):
        pictures = [key for key, value in item.items() if isinstance(value, Image.Image)]
        image = item[_key(item, IMAGE_KEYS, pictures)]
        return picture_of(image), label_of(item[_label_key(item, next(_inner(dataset)))])
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise PubDefError(
            f"it is a {type(item).__name__}. Give (image, label), or a dict with 'image' and 'label'."
        )
    return picture_of(item[0]), label_of(item[1])


def _own_classes(dataset: Any) -> list[str] | None:
    columns = _class_columns(dataset)
    if columns:
        return columns.get(_label_key(dataset.features, dataset))
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list | tuple | np.ndarray):
        return None
    # torchvision's ImageNet has several names for each.
    return [", ".join(name) if isinstance(name, tuple) else str(name) for name in classes]


def classes_of(dataset: Any) -> list[str] | None:
    """The dataset's class names in the order of its labels, or None if it has no names."""
    first, *others = map(_own_classes, _inner(dataset))
    if any(other != first for other in others):
        raise PubDefError("it joins datasets whose classes differ, so one index may mean two classes.")
    return first
