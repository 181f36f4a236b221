"""Chooses the shape of a task's images: the study's if it gives one, or else the data's own."""

from collections.abc import Iterable
from pathlib import Path

from pubdef.inputs.data.dataset import Dataset
from pubdef.inputs.data.pixels import file_shape
from pubdef.inputs.data.settings import MAX_SIDE, DataSpec
from pubdef_core.errors import PubDefError

PHOTO_SHAPE = (3, 224, 224)
LARGEST_KEPT = 256
"""Image files that all have one size, up to this many pixels a side, keep it."""
SAMPLE = 500
"""About how many files' headers planning reads."""


def chosen_shape(spec: DataSpec, default: tuple[int, int, int]) -> tuple[int, int, int]:
    """The `default` shape, with the study's `image_size` and `channels` in place of its own."""
    if spec.classes == "imagenet":
        default = PHOTO_SHAPE
    channels, height, width = default
    height, width = spec.image_size or (height, width)
    if max(height, width) > MAX_SIDE:
        raise PubDefError(
            f"The images are {height}×{width}, above the limit of {MAX_SIDE} a side. Set data.image_size.",
            keys=["data.image_size"],
        )
    return spec.channels or channels, height, width


def _shape_of_files(files: Iterable[Path], spec: DataSpec) -> tuple[int, int, int]:
    channels = 1
    sizes = set()
    for file in files:
        depth, height, width = file_shape(file, spec.upright)
        channels = max(channels, depth)
        sizes.add((height, width))
        alike = len(sizes) == 1 and max(height, width) <= LARGEST_KEPT
        if (spec.channels or channels == 3) and (spec.image_size or not alike):
            break  # No further file can change the answer.
    if not alike:
        _, height, width = PHOTO_SHAPE
    return chosen_shape(spec, (channels, height, width))


def task_shape(dataset: Dataset, spec: DataSpec, *, check_all: bool = False) -> tuple[int, int, int]:
    """Channels, height and width. Of image files only a sample is read, unless `check_all` is set."""
    if dataset.shape or spec.classes == "imagenet":
        return chosen_shape(spec, dataset.shape or PHOTO_SHAPE)
    files = [file for part in dataset.parts.values() for file in part.files or ()]
    stride = max(1, len(files) // SAMPLE)
    shape = _shape_of_files((dataset.root / file for file in files[::stride]), spec)
    if check_all and stride > 1 and _shape_of_files((dataset.root / file for file in files), spec) != shape:
        raise PubDefError(
            f"Most images in {dataset.root} are {shape[1]}×{shape[2]} with {shape[0]} channel(s), and a few "
            "are not. Set data.image_size and data.channels.",
            keys=["data.image_size", "data.channels"],
        )
    return shape
