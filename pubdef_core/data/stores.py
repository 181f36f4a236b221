"""The stores of clean images and of perturbations."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pubdef_core.data.chunks import Chunked, read_attributes, remove_store, seal
from pubdef_core.data.crops import crop_and_flip
from pubdef_core.data.layout import block_size
from pubdef_core.data.task import Task
from pubdef_core.errors import DamagedArtifactError, PubDefError


def write_images(
    path: Path,
    blocks: Iterable[np.ndarray],
    *,
    labels: np.ndarray,
    index: np.ndarray,
    shape: tuple[int, int, int],
    task: Task,
    attributes: Mapping[str, Any],
) -> None:
    """Store uint8 NCHW `blocks`, each of `block_size(task.shape)` images except the last.

    `index` is each image's position in the split that it was taken from.
    """
    samples = {"sample": len(labels)}
    sizes = samples | dict(zip(("channel", "y", "x"), shape, strict=True))
    images = Chunked.create(path, "images", np.uint8, sizes, {"sample": block_size(task.shape)})
    content = hashlib.sha256(labels.astype(np.int64).tobytes())
    for chunk, block in zip(images.indices(), blocks, strict=True):
        images.write(block, *chunk)
        content.update(np.ascontiguousarray(block).data)
    Chunked.create(path, "labels", np.int64, samples, {}).write(labels)
    Chunked.create(path, "index", np.int64, samples, {}).write(index)
    described = {"classes": task.classes, "task": task.settings(), "digest": content.hexdigest()}
    names = {
        "class_name": [task.classes[label] for label in labels],
        "file": attributes.get("files") or list(map(str, index)),
    }
    seal(path, "images", described | dict(attributes), sample=names)


class ImageStore:
    """One split of the data, read a block at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.attributes = read_attributes(path, "images")
        self.task = Task(**self.attributes["task"])
        self.images = Chunked(path, "images")
        self.labels = Chunked(path, "labels").read_all()
        self.block_size: int = self.images.array.chunks[0]
        self.blocks = range(self.images.grid[0])

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def origins(self) -> np.ndarray:
        """Each image's position in the split that it was taken from."""
        return Chunked(self.path, "index").read_all()

    @property
    def files(self) -> list[str]:
        """Each image's file name or, where there is none, its position."""
        return list(self.attributes.get("files") or map(str, self.origins))

    def coordinates(self, count: int) -> dict[str, list[str]]:
        """The class and file names of the first `count` images, for a store that derives from them."""
        return {
            "class_name": [self.task.classes[label] for label in self.labels[:count]],
            "file": self.files[:count],
        }

    def rows(self, block: int) -> slice:
        return slice(block * self.block_size, min((block + 1) * self.block_size, len(self)))

    def read(self, block: int) -> np.ndarray:
        return self.images.read(block)


def store_images(
    path: str | PathLike[str], images: ArrayLike, labels: ArrayLike, classes: Sequence[str]
) -> ImageStore:
    """Write uint8 NCHW `images` and their class indices as a store, in place of any earlier one at `path`."""
    path = Path(path)
    images = np.asarray(images)
    labels = np.asarray(labels)
    if images.dtype != np.uint8 or images.ndim != 4 or not images.size:
        raise PubDefError(f"images must be uint8 (N, C, H, W), and these are {images.dtype} {images.shape}.")
    are_indices = labels.dtype.kind in "iu" and np.isin(labels, range(len(classes))).all()
    if labels.shape != (len(images),) or not are_indices:
        raise PubDefError(
            f"labels must be {len(images)} integers in 0..{len(classes) - 1}, one for each image."
        )
    task = Task(classes=list(classes), shape=images.shape[1:])
    size = block_size(task.shape)
    blocks = (images[start : start + size] for start in range(0, len(images), size))
    index = np.arange(len(images))
    remove_store(path, "images")
    write_images(path, blocks, labels=labels, index=index, shape=task.shape, task=task, attributes={})
    return ImageStore(path)


class AttackStore:
    """Perturbations of one split, in one or more copies. Indexing gives attacked images of the first copy.

    They are uint8 (channel, y, x). A minimum-norm attack gives float32 on the same 0..255 scale.
    """

    def __init__(self, path: Path, clean: ImageStore | None = None) -> None:
        self.path = path
        self.attributes = read_attributes(path, "perturbations")
        self.delta = Chunked(path, "delta")
        self.copies: int = self.delta.array.shape[0]
        self.blocks = range(self.delta.grid[1])
        self.clean = clean or ImageStore((path / self.attributes["images"]).resolve())
        if self.clean.attributes["digest"] != self.attributes["images_digest"]:
            raise PubDefError(f"{path} was made from other images than those now in {self.clean.path}.")

    @property
    def labels(self) -> np.ndarray:
        return self.clean.labels[: len(self)]

    @cached_property
    def crops(self) -> Chunked | None:
        if not self.attributes["cropped"]:
            return None
        return Chunked(self.path, "crop")

    def __len__(self) -> int:
        return int(self.delta.array.shape[1])

    def originals(self, block: int, copy: int = 0, clean: np.ndarray | None = None) -> np.ndarray:
        """The images that this copy was made from: the clean block under the copy's crop and flip."""
        if clean is None:
            clean = self.clean.read(block)
        images = clean[: len(self) - self.clean.rows(block).start]
        if self.crops is None:
            return images
        return crop_and_flip(images, self.crops.read(copy, block)[0], self.clean.task.shape)

    def read(self, block: int, copy: int = 0, clean: np.ndarray | None = None) -> np.ndarray:
        """One block of attacked images. Pass the `clean` block if it is at hand."""
        images = self.originals(block, copy, clean)
        delta = self.delta.read(copy, block)[0]
        if delta.dtype.kind == "f":
            return images + delta
        # The sum lies in 0..255, so arithmetic modulo 256 gives it exactly.
        return images + delta.astype(np.uint8)

    def __getitem__(self, samples: Any) -> np.ndarray:
        wanted = np.arange(len(self))[samples]
        blocks, offsets = np.divmod(np.ravel(wanted), self.clean.block_size)
        dtype = np.float32 if self.delta.array.dtype.kind == "f" else np.uint8
        images = np.empty((len(blocks), *self.delta.array.shape[2:]), dtype)
        for block in np.unique(blocks):
            images[blocks == block] = self.read(int(block))[offsets[blocks == block]]
        return images.reshape(np.shape(wanted) + images.shape[1:])

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self.blocks:
            yield from self.read(block)


def load_attack(path: str | PathLike[str]) -> AttackStore:
    """Open a store of perturbations beside its clean images.

    A missing chunk is an error here, and a corrupted one when it is read.
    """
    store = AttackStore(Path(path))
    for index in store.delta.indices():
        file = store.delta.file(*index)
        if not file.exists():
            raise DamagedArtifactError(store.path, f"chunk {file.relative_to(store.path)} is missing")
    return store
