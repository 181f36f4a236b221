"""The part of Fashion-MNIST that ships with the package."""

import lzma
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Classes, Dataset, Part
from pubdef.inputs.data.readers.mnist import CLASSES
from pubdef.inputs.data.settings import Split

FOLDER = Path(__file__).parents[1] / "demo"
SIZES: dict[Split, int] = {"train": 25_000, "test": 2_000}
SHARD = 5_000
"""Images in a file. A split unpacks only the files that it needs."""


def shard_file(split: Split, shard: int) -> Path:
    return FOLDER / f"{split}-{shard}.xz"


def _unpack(file: Path) -> np.ndarray:
    return np.frombuffer(lzma.decompress(file.read_bytes()), np.uint8)


def _pictures(split: Split, index: np.ndarray, _: Path) -> Iterator[np.ndarray]:
    @cache
    def shard(number: int) -> np.ndarray:
        return _unpack(shard_file(split, number)).reshape(-1, 28, 28, 1).swapaxes(1, 2)

    return (shard(i // SHARD)[i % SHARD] for i in index.tolist())


def read_demo() -> Dataset:
    parts = {}
    for split in SIZES:
        labels = _unpack(FOLDER / f"{split}-labels.xz").astype(np.int64)
        parts[split] = Part(labels, partial(_pictures, split))
    return Dataset(Classes(CLASSES["fashion-mnist"]), parts, lambda: "fashion-mnist-demo", (1, 28, 28))
