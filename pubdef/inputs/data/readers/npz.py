"""Reads NumPy archives, with an array of images and one of labels for each split, and perhaps `classes`."""

import math
import struct
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from pubdef.inputs.data.dataset import ANY_LAYOUT, Dataset, MissingDataError, Part
from pubdef.inputs.data.labels import resolve_labels
from pubdef.inputs.data.pixels import MAX_PIXELS
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.inputs.data.split_names import other_words, split_in
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

_SUFFIXES: dict[Split, str] = {"train": "train", "validation": "val", "test": "test"}
_STANDARD_NAMES = {f"{kind}_{suffix}" for kind in "xy" for suffix in _SUFFIXES.values()}
_IMAGE_WORDS = {"x", "images", "image", "imgs", "img", "data"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
_PIECE = 2**22
"""Bytes read at a time."""


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.exists():
        raise MissingDataError(f"data.npz: there is no file {path}. Correct the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except PubDefError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        IsADirectoryError,
        PermissionError,
    ) as error:
        raise PubDefError(
            f"{path} is not a whole .npz file ({error}). Save it with numpy.savez. {ANY_LAYOUT}"
        ) from error


def _header(file: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran order, and its type."""
    if npy.read_magic(file) == (1, 0):
        shape, fortran, dtype = npy.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise PubDefError(
            f"{where} holds pickled Python objects, which could run code. Save plain numbers or strings."
        )
    return shape, fortran, dtype


def _small_array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    with archive.open(f"{key}.npy") as file:
        _header(file, f"{archive.filename}: {key}")
        file.seek(0)
        return npy.read_array(file)


class _Images:
    """An array of images that stays on disk."""

    def __init__(self, archive: zipfile.ZipFile, key: str, channels: int | None) -> None:
        self.path = Path(str(archive.filename))
        self.member = archive.getinfo(f"{key}.npy")
        self.where = f"{self.path}: {key}"
        with archive.open(self.member) as file:
            self.stored, self.fortran, self.dtype = _header(file, self.where)
            self.start = file.tell()
            self.channels_first = self._channels_first(channels)
            # Pixels in a wrong range are then refused during planning, before any job starts.
            self._levels(np.frombuffer(file.read(2**16 * self.dtype.itemsize), self.dtype))
        if len(self.stored) == 3:
            _, height, width = self.stored
            depth = 1
        elif self.channels_first:
            _, depth, height, width = self.stored
        else:
            _, height, width, depth = self.stored
        self.shape = (depth, height, width)
        self.image_bytes = math.prod(self.shape) * self.dtype.itemsize
        if height * width > MAX_PIXELS:
            raise PubDefError(
                f"{self.where} has images above the limit of {MAX_PIXELS:,} pixels. Shrink them."
            )

    def _channels_first(self, channels: int | None) -> bool:
        shape = self.stored
        axes = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (1, 3)]
        if len(axes) == 2:
            axes = [axis for axis in axes if shape[axis] == channels]
            if len(axes) != 1:
                raise PubDefError(
                    f"{self.where} has shape {shape}, so its channels could be first or last. "
                    "Set data.channels if that tells them apart, or save larger images.",
                    keys=["data.channels"],
                )
        if 0 in shape or not (axes or len(shape) == 3):
            raise PubDefError(
                f"{self.where} has shape {shape}. Save images as (N, H, W), (N, H, W, C) or (N, C, H, W), "
                f"with 1 or 3 channels. Volumes and flattened images are not read. {ANY_LAYOUT}"
            )
        return axes == [1]

    def _levels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert floats in [0, 1], or integers in 0..255, to uint8."""
        if pixels.dtype == np.uint8:
            return pixels
        if pixels.dtype.kind not in "buif":
            raise PubDefError(f"{self.where} holds {pixels.dtype}, not pixels. Save it as uint8.")
        top = 255 if pixels.dtype.kind in "ui" else 1
        low = float(pixels.min())
        high = float(pixels.max())
        if not -1e-4 <= low <= high <= top + 1e-4:
            raise PubDefError(
                f"{self.where} has {pixels.dtype} pixels from {low:g} to {high:g}. Floats in [0, 1] or "
                "integers in 0..255 are expected. Save them as uint8, and leave normalisation to each model."
            )
        return np.rint(pixels.astype(np.float32) * (255 / top)).astype(np.uint8)

    @contextmanager
    def _unpacked(self, count: int, scratch: Path) -> Iterator[tuple[IO[bytes], int]]:
        """A plain file that holds the first `count` images, and where in it they start."""
        if self.member.compress_type == zipfile.ZIP_STORED:
            with self.path.open("rb") as file:
                # A member follows its 30-byte header, which ends with the lengths of two more fields.
                file.seek(self.member.header_offset + 26)
                lengths = struct.unpack("<HH", file.read(4))
                yield file, file.tell() + sum(lengths) + self.start
            return
        with tempfile.TemporaryFile(dir=scratch) as spool:
            with _archive(self.path) as archive, archive.open(self.member) as packed:
                while spool.tell() < self.start + count * self.image_bytes:
                    piece = packed.read(_PIECE)
                    if not piece:
                        break
                    spool.write(piece)
            spool.flush()
            yield spool, self.start

    def pictures(self, index: np.ndarray, scratch: Path) -> Iterator[np.ndarray]:
        """Yield the images at these positions, as uint8 HWC."""
        count = int(index.max()) + 1
        order: Literal["C", "F"] = "C"
        if self.fortran:  # Each image is then spread over the whole array.
            count = self.stored[0]
            order = "F"
        shape = (count, *self.stored[1:])
        step = max(1, min(100, _PIECE // self.image_bytes))
        with self._unpacked(count, scratch) as (file, offset):
            for start in range(0, len(index), step):
                rows = index[start : start + step]
                # Mapped pages count as the job's memory, so each piece has a map of its own.
                piece = np.memmap(file, self.dtype, "r", offset, shape, order)[rows]
                images = self._levels(np.asarray(piece))
                if images.ndim == 3:
                    images = images[..., None]
                if self.channels_first:
                    images = np.moveaxis(images, 1, 3)
                yield from images


def _label_texts(labels: np.ndarray, count: int, where: str) -> np.ndarray:
    """One label for each of `count` images, as text. They may come as a row, a column or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    elif labels.ndim == 2 and len(labels) == count and np.isin(labels, (0, 1)).all():
        row = int(np.argmax(labels.sum(1) != 1))
        raise PubDefError(
            f"{where}[{row}] marks {int(labels[row].sum())} classes, as multi-label data does. "
            f"Save one label for each of the {count:,} images."
        )
    if labels.shape != (count,):
        raise PubDefError(
            f"{where} has shape {labels.shape}. Save one label for each of the {count:,} images."
        )
    if labels.dtype.kind == "b":
        labels = labels.astype(np.uint8)
    return _texts(labels)


def _texts(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8")
    return values.astype(str)


def check_own_classes(path: Path | str, own: list[str], spec: DataSpec, numeric: bool) -> None:
    """Stop if the data's `own` class names repeat, or if `numeric` labels could index another list too."""
    repeated = [name for name, count in Counter(own).items() if count > 1]
    if repeated and not spec.classes:
        raise PubDefError(
            f"{path}: classes lists '{repeated[0]}' twice. Give unique names under data.classes.",
            keys=["data.classes"],
        )
    if spec.classes == "imagenet":
        differs = len(own) != 1000
    else:
        differs = own != spec.classes and bool(set(own) & set(spec.classes or ()))
    if numeric and differs:
        raise PubDefError(
            f"data.classes differs from the classes in {path}, so the labels could index either list. "
            "Leave it out. A model whose outputs are in another order takes its own `classes`.",
            keys=["data.classes"],
        )


def _keys_of(keys: Collection[str], split: Split | None, kinds: set[str]) -> list[str]:
    """The keys that name this split and one of these words, as `train_images` and `X_train` do."""
    found = []
    for key in keys:
        rest = other_words(key) - {"set"}
        if split_in(key) == split and len(rest) == 1 and rest <= kinds:
            found.append(key)
    return found


def _key(path: Path, keys: Collection[str], split: Split | None, kinds: set[str]) -> str | None:
    """The only such key, if there is one."""
    found = _keys_of(keys, split, kinds)
    if len(found) > 1:
        raise PubDefError(f"{path}: '{found[0]}' and '{found[1]}' could be the same thing. Keep one.")
    return next(iter(found), None)


class _Names(NamedTuple):
    images: str
    labels: str


def _is_standard(keys: Collection[str]) -> bool:
    return "x_test" in keys and "y_test" in keys


def _candidates(keys: Collection[str], split: Split) -> Collection[str]:
    """The keys that may name a split's images and labels.

    An archive with `x_test` and `y_test` may hold anything beside them. So a split's standard names win
    over any others, and others, such as `x_valid` and `y_valid`, count only as a pair.
    """
    if not _is_standard(keys):
        return keys
    named = [key for key in keys if split_in(key) == split]
    standard = [key for key in named if key.lower() in _STANDARD_NAMES]
    if standard:
        return standard
    if _keys_of(named, split, _IMAGE_WORDS) and _keys_of(named, split, _LABEL_WORDS):
        return named
    return []


def _array_names(path: Path, keys: Collection[str]) -> dict[Split, _Names]:
    """The keys of each split's images and labels."""

    def lacks(key: str) -> PubDefError:
        return PubDefError(
            f"{path} has no array '{key}'; it has {', '.join(keys) or 'none'}. "
            f"Save x_test and y_test and, to train, x_train and y_train. {ANY_LAYOUT}"
        )

    names: dict[Split, _Names] = {}
    for split, suffix in _SUFFIXES.items():
        candidates = _candidates(keys, split)
        images = _key(path, candidates, split, _IMAGE_WORDS)
        labels = _key(path, candidates, split, _LABEL_WORDS)
        if images and labels:
            names[split] = _Names(images, labels)
        elif images:
            raise lacks(f"y_{suffix}")
        elif labels:
            raise lacks(f"x_{suffix}")
    if not names:
        images = _key(path, keys, None, _IMAGE_WORDS)
        labels = _key(path, keys, None, _LABEL_WORDS)
        if images and labels:
            names["test"] = _Names(images, labels)
    if "test" not in names and "validation" in names:
        names["test"] = names.pop("validation")
    if "test" not in names:
        raise lacks("x_test")
    return names


def _signature(members: Mapping[str, zipfile.ZipInfo], names: Mapping[Split, _Names]) -> str:
    """A hash of the checksums that the archive lists for its arrays, which spares reading them."""
    signature = digest({key: (member.CRC, member.file_size) for key, member in members.items()})
    others = [name.images for name in names.values() if name.images.lower() not in _STANDARD_NAMES]
    if others and _is_standard(members):  # Stores that were made without these arrays must not be reused.
        return digest(signature, others)
    return signature


def read_npz(path: Path, spec: DataSpec) -> Dataset:
    images: dict[Split, _Images] = {}
    texts: dict[Split, np.ndarray] = {}
    places: dict[str, str] = {}
    numeric = True
    own = None
    with _archive(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        names = _array_names(path, members)
        for split, name in names.items():
            images[split] = _Images(archive, name.images, spec.channels)
            labels = _small_array(archive, name.labels)
            numeric &= labels.dtype.kind not in "SU"
            texts[split] = _label_texts(labels, images[split].stored[0], f"{path}: {name.labels}")
            distinct, first_rows = np.unique(texts[split], return_index=True)
            for label, row in zip(distinct.tolist(), first_rows, strict=True):
                places.setdefault(label, f"{path}: {name.labels}[{row}]")
        if "classes" in members:
            own = _texts(_small_array(archive, "classes")).ravel().tolist()

    shapes = {array.shape for array in images.values()}
    if len(shapes) > 1 and not spec.image_size:
        raise PubDefError(
            f"{path} holds images of shapes {sorted(shapes)}. Set data.image_size.", keys=["data.image_size"]
        )
    if own:
        check_own_classes(path, own, spec, numeric)
    classes, lookup = resolve_labels(places, spec, own=own, kind="index" if numeric else None)
    parts = {}
    for split, split_texts in texts.items():
        labels = np.array([lookup[text] for text in split_texts.tolist()])
        parts[split] = Part(labels, images[split].pictures)
    signature = _signature(members, names)
    return Dataset(classes, parts, lambda: signature, max(shapes))
