"""The data stage: describe the task once, then write each split's store."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from pubdef_core.artifacts import write_json
from pubdef_core.data.dataset import Picture
from pubdef_core.data.layout import block_size, stored_training_shape
from pubdef_core.data.pixels import WHITE, check_range, fit
from pubdef_core.data.readers import read_dataset
from pubdef_core.data.readers.named import download
from pubdef_core.data.shapes import task_shape
from pubdef_core.data.splits import select_splits
from pubdef_core.data.stores import write_images
from pubdef_core.errors import PubDefError
from pubdef_core.progress import track
from pubdef_core.study.data import DataSpec, Split, Task

MAX_NAMED_FILES = 20_000
"""A store up to this size lists its images' file names. Every job that opens it reads the list."""
_RANGE_SAMPLE = 100
"""About how many files tell whether 16-bit images use their range."""
_AT_ONCE = 50
"""Images in memory at their original size."""


def describe(folder: Path, *, spec: DataSpec) -> None:
    """Download the data if need be, and write `task.json`."""
    download(spec)
    dataset = read_dataset(spec)
    if not spec.white_level:
        files = [file for part in dataset.parts.values() for file in part.files or ()]
        check_range([dataset.root / file for file in files[:: max(1, len(files) // _RANGE_SAMPLE)]])
    task = Task(
        classes=dataset.classes.names,
        shape=task_shape(dataset, spec, check_all=True),
        imagenet_indices=dataset.classes.imagenet_indices,
        dataset=spec.name,
    )
    write_json(folder / "task.json", task.model_dump(mode="json"))


def prepare_split(folder: Path, *, spec: DataSpec, split: Split, task: Task) -> None:
    """Write one split's store into `folder`. Every seed sees the same images."""
    dataset = read_dataset(spec)
    if dataset.classes.names != task.classes:
        raise PubDefError("The data's classes changed while the study ran. Run it again.")
    splits = select_splits(dataset.parts, spec)
    if split not in splits:
        way_out = "Set data.public_size" if "train" in splits else "Add training images to train a model"
        raise PubDefError(f"The data has no {split} images. {way_out}.")
    origin, index = splits[split].part, splits[split].index
    part = dataset.parts[origin]
    shape = stored_training_shape(task.shape) if split in ("train", "public") else task.shape
    attributes: dict[str, object] = {"split": split, "taken_from": origin}
    if part.files and len(index) <= MAX_NAMED_FILES:
        attributes["files"] = [part.files[i] for i in index]
    pictures, white = part.pictures(index, folder), spec.white_level or WHITE
    blocks = _blocks(pictures, len(index), task, shape, white, f"{split} images, block")
    write_images(
        folder, blocks, labels=part.labels[index], index=index, shape=shape, task=task, attributes=attributes
    )


def _blocks(
    pictures: Iterator[Picture], count: int, task: Task, shape: tuple[int, int, int], white: int, what: str
) -> Iterator[np.ndarray]:
    size, to_shape = block_size(task.shape), partial(fit, task=task.shape, stored=shape, white=white)
    threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1)
    with ThreadPoolExecutor(max(1, threads)) as pool:
        for start in track(range(0, count, size), what):
            block = np.empty((min(size, count - start), *shape), np.uint8)
            for row in range(0, len(block), _AT_ONCE):
                rows = block[row : row + _AT_ONCE]
                batch = list(islice(pictures, len(rows)))
                spread = pool.map if isinstance(batch[0], Path) else map
                np.stack(list(spread(to_shape, batch)), out=rows)
            yield block
