"""The types that every reader returns. Labels are read at once, and pixels only when they are needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pubdef.inputs.data.settings import Split
from pubdef_core.errors import PubDefError

Picture = np.ndarray | Path
"""An image file, or uint8 pixels of shape (H, W, C)."""
ANY_LAYOUT = (
    "For any other layout, write a function that returns a torch or Hugging Face dataset. "
    "Give it as FILE.py:FUNCTION in place of the images, or as data.function in a study."
)


class MissingDataError(PubDefError):
    """The data is not there. That stops a real run, and not a dry run."""


@dataclass(frozen=True)
class Part:
    """One split as the data comes, such as its train/ folder. PubDef may divide it further."""

    labels: np.ndarray
    pictures: Callable[[np.ndarray, Path], Iterator[Picture]]
    """Yields the images at the given positions. It may keep temporary files in the given folder."""
    files: list[str] | None = None
    """Names relative to the data set's `root`."""
    tracks: np.ndarray | None = None
    """Equal for frames of one scene, which must stay in one split."""

    @classmethod
    def of_files(
        cls, root: Path, files: list[str], labels: np.ndarray, tracks: np.ndarray | None = None
    ) -> "Part":
        return cls(labels, lambda index, _: (root / files[i] for i in index), files, tracks)

    @classmethod
    def of_array(cls, load: Callable[[], np.ndarray], labels: np.ndarray) -> "Part":
        """`load` gives all the images, as uint8 NHWC."""
        return cls(labels.astype(np.int64), lambda index, _: map(load().__getitem__, index))


@dataclass(frozen=True)
class Classes:
    names: list[str]
    imagenet_indices: list[int] | None = None


@dataclass(frozen=True)
class Dataset:
    """A data set as a reader finds it, before it is split or decoded."""

    classes: Classes
    parts: dict[Split, Part]
    signature: Callable[[], str]
    """Computes a hash that changes whenever the images or the labels do."""
    shape: tuple[int, int, int] | None = None
    """The task's shape unless the study says otherwise. None leaves it to the image files."""
    root: Path = Path()
    spare_validation: Part | None = None
    """Validation files of data that has no training images. Test images that copy them are left out."""
