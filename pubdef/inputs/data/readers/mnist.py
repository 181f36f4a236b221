"""MNIST and Fashion-MNIST, from their IDX files, packed or not."""

import gzip
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Classes, Dataset, MissingDataError, Part
from pubdef.inputs.data.settings import Split
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest, file_digest

CLASSES = {
    "mnist": list("0123456789"),
    "fashion-mnist": [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ],
}
_FOLDERS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
_PREFIXES: dict[Split, str] = {"train": "train", "test": "t10k"}


def idx_files(root: Path, name: str) -> dict[Split, tuple[Path, Path]]:
    """Each part's images and labels, in `root` or where torchvision puts them under it."""

    def find(file: str) -> Path:
        for folder in (root / _FOLDERS[name] / "raw", root / "raw", root):
            for path in (folder / file, folder / f"{file}.gz"):
                if path.is_file():
                    return path
        raise MissingDataError(f"{root} has no {file}. Point data.root at a copy of {name}, or leave it out.")

    return {
        split: (find(f"{prefix}-images-idx3-ubyte"), find(f"{prefix}-labels-idx1-ubyte"))
        for split, prefix in _PREFIXES.items()
    }


def read_idx(file: Path) -> np.ndarray:
    try:
        data = file.read_bytes()
        if file.suffix == ".gz":
            data = gzip.decompress(data)
        if data[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise PubDefError(f"{file} is damaged ({error}). Delete it and get it again.") from error


def _images(file: Path, count: int) -> np.ndarray:
    images = read_idx(file)
    if images.shape != (count, 28, 28):
        raise PubDefError(f"{file} does not hold a 28×28 image for each of {count:,} labels. Get it again.")
    return images[..., None]


def read_mnist(root: Path, name: str) -> Dataset:
    files = idx_files(root, name)
    parts = {}
    for split, (images_file, labels_file) in files.items():
        labels = read_idx(labels_file)
        if labels.ndim != 1 or not len(labels) or labels.max() > 9:
            raise PubDefError(f"{labels_file} does not hold labels from 0 to 9. Get it again.")
        parts[split] = Part.of_array(partial(_images, images_file, len(labels)), labels)

    def signature() -> str:
        return digest([file_digest(file) for pair in files.values() for file in pair])

    return Dataset(Classes(CLASSES[name]), parts, signature, (1, 28, 28))
