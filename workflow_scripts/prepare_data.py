"""Stores one split's images as uint8."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from pubdef.inputs.data.copies import contents_of
from pubdef.inputs.data.dataset import Picture
from pubdef.inputs.data.learnt import store_checksums
from pubdef.inputs.data.pixels import DEFAULT, WHITE, fit
from pubdef.inputs.data.prepare import own_transform
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.inputs.data.splits import select_splits
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.layout import block_size, stored_training_shape
from pubdef_core.data.stores import write_images
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.progress import track

MAX_NAMED_FILES = 20_000
"""A store up to this size lists its images' file names. Every job that opens it reads the list."""
_AT_ONCE = 50
"""Images in memory at their original size."""


def prepare_data(
    folder: Path, *, spec: DataSpec, split: Split, task: Task, owner: ModelSpec | None = None
) -> None:
    """Write one split's store into `folder`. Every seed sees the same images."""
    dataset = read_dataset(spec)
    if dataset.classes.names != task.classes:
        raise PubDefError("The data's classes changed while the study ran. Run it again.")
    contents = contents_of(dataset, spec)
    splits = select_splits(dataset.parts, spec, contents)
    if split not in splits:
        if "train" in splits:
            raise PubDefError(f"The data has no {split} images. Set data.public_size.")
        raise PubDefError(f"The data has no {split} images. Add training images to train a model.")
    origin = splits[split].part
    index = splits[split].index
    part = dataset.parts[origin]
    shape = task.shape
    if split in ("train", "public"):
        shape = stored_training_shape(shape)
    attributes: dict[str, object] = {"split": split, "taken_from": origin}
    if part.files and len(index) <= MAX_NAMED_FILES:
        attributes["files"] = [part.files[i] for i in index]
    own = own_transform(dataset, spec, owner, task.shape)
    white = spec.white_level or WHITE
    to_shape = partial(
        fit, task=task.shape, stored=shape, white=white, decoding=task.decoding or DEFAULT, own=own
    )
    blocks = _blocks(part.pictures(index, folder), len(index), to_shape, task, f"{split} images, block")
    if contents:
        store_checksums(folder, contents[origin].checksums[index])
    write_images(
        folder, blocks, labels=part.labels[index], index=index, shape=shape, task=task, attributes=attributes
    )


def _blocks(
    pictures: Iterator[Picture], count: int, to_shape: Callable[[Picture], np.ndarray], task: Task, what: str
) -> Iterator[np.ndarray]:
    """Yield the pictures in the store's shape, a block at a time. Files are decoded on the job's threads."""
    size = block_size(task.shape)
    threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
    with ThreadPoolExecutor(max(1, threads)) as pool:
        for start in track(range(0, count, size), what):
            block: list[np.ndarray] = []
            wanted = min(size, count - start)
            while len(block) < wanted:
                batch = list(islice(pictures, min(_AT_ONCE, wanted - len(block))))
                if isinstance(batch[0], Path):
                    block += pool.map(to_shape, batch)
                else:
                    block += map(to_shape, batch)
            yield np.stack(block)
