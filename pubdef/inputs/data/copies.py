"""Finds the images of a data set that are the same picture, whatever their names and formats."""

import hashlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np

from pubdef.inputs.data.dataset import Dataset, Part, Picture
from pubdef.inputs.data.likeness import Sketch, agree_in_detail, close_sketches, detail, sketch
from pubdef.inputs.data.listing import files_signature
from pubdef.inputs.data.pixels import WHITE
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.locations import cache_folder
from pubdef_core.files import replacing
from pubdef_core.progress import track
from pubdef_core.provenance import digest

T = TypeVar("T")
Pair = tuple[int, int]

COPIES_REVISION = 3
"""Raise it whenever the definition of a copy changes, so that cached results are made again."""
_ORDER: tuple[Split, ...] = ("train", "validation", "test")
_THREADS = min(8, os.cpu_count() or 1)
_AT_ONCE = 64


@dataclass(frozen=True)
class Contents:
    """Which images are copies of each other. Each array has one entry for each image."""

    groups: np.ndarray
    """Images with the same number are copies, directly or through a chain of copies."""
    checksums: np.ndarray
    """A uint64 that only exact copies share, on any machine and among any other images."""


_known: dict[str, Contents] = {}
"""Results are kept in memory too, since the cache folder may be read-only."""


def _each(work: Callable[[Picture], T], parts: Sequence[Part], rows: np.ndarray) -> Iterator[T]:
    """Apply `work` to the pictures in these rows. The rows ascend, and are numbered through all the parts."""
    start = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_THREADS) as pool:
        for part in parts:
            stop = start + len(part.labels)
            index = rows[(start <= rows) & (rows < stop)] - start
            start = stop
            if not len(index):
                continue
            pictures = part.pictures(index, Path(scratch))
            for _ in track(range(0, len(index), _AT_ONCE), "Looking for copies, batch"):
                batch = list(islice(pictures, _AT_ONCE))
                if part.files:  # Only decoding gains from threads.
                    yield from pool.map(work, batch)
                else:
                    yield from map(work, batch)


def _exact_pairs(sketches: Sequence[Sketch]) -> Iterator[Pair]:
    """Pair each exact copy with the first image that has its checksum."""
    originals: dict[bytes, int] = {}
    for row, found in enumerate(sketches):
        original = originals.setdefault(found.checksum, row)
        if original != row:
            yield row, original


def _candidate_pairs(sketches: Sequence[Sketch], labels: np.ndarray, first: int) -> Iterator[Pair]:
    """Pair each image from row `first` on with earlier ones of its class that have a similar sketch.

    Images that have different labels are never paired: a scratch may be all that tells them apart.
    """
    classes = defaultdict[int, dict[int, np.ndarray]](dict)
    met = set()
    for row, (found, label) in enumerate(zip(sketches, labels.tolist(), strict=True)):
        if found.levels is not None and (found.checksum, label) not in met:
            classes[label][row] = found.levels
        met.add((found.checksum, label))
    for members in classes.values():
        rows = list(members)
        levels = np.stack(list(members.values()))
        for one, other in close_sketches(levels, int(np.searchsorted(rows, first))):
            yield rows[one], rows[other]


def _groups(count: int, pairs: Sequence[Pair]) -> np.ndarray:
    """Number the images so that those which the pairs connect share a number."""
    if not pairs:
        return np.arange(count, dtype=np.int64)
    # SciPy is slow to import, and most data has no copies.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _checksums(sketches: Sequence[Sketch]) -> np.ndarray:
    hashes = b"".join(hashlib.sha256(found.checksum).digest()[:8] for found in sketches)
    return np.frombuffer(hashes, "<u8")


def examine(parts: Sequence[Part], white: int = WHITE) -> Contents:
    """Find the copies among the images of these parts, which are numbered one part after another.

    Exact copies are found everywhere. Near-copies are found only if one of the two is in the last part.
    """
    labels = np.concatenate([part.labels for part in parts])
    sketches = list(_each(partial(sketch, white=white), parts, np.arange(len(labels))))
    candidates = list(_candidate_pairs(sketches, labels, len(labels) - len(parts[-1].labels)))
    rows = np.unique(np.array(candidates, np.int64))
    details = dict(zip(rows.tolist(), _each(partial(detail, white=white), parts, rows), strict=True))
    near = [(one, other) for one, other in candidates if agree_in_detail(details[one], details[other])]
    groups = _groups(len(labels), [*_exact_pairs(sketches), *near])
    return Contents(groups, _checksums(sketches))


def _examine_once(signature: str, parts: Sequence[Part], white: int) -> Contents:
    """Return the cached result of `examine`, or compute it if the data has changed."""
    labels = [hashlib.sha256(part.labels.tobytes()).hexdigest() for part in parts]
    key = digest(COPIES_REVISION, signature, labels, [part.files for part in parts], white)
    if key in _known:
        return _known[key]
    memo = cache_folder() / "copies" / f"{key}.npz"
    try:
        with np.load(memo) as arrays:
            found = Contents(**arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        found = examine(parts, white)
        with suppress(OSError), replacing(memo) as draft, draft.open("wb") as file:
            np.savez(file, groups=found.groups, checksums=found.checksums)
    _known[key] = found
    return found


def contents_of(dataset: Dataset, spec: DataSpec) -> dict[Split, Contents]:
    """Find the copies in a user's data, by part. A public data set is used as published, and gives {}."""
    if spec.name:
        return {}
    parts = dict(dataset.parts)
    signature = dataset.signature()
    if dataset.spare_validation:
        parts["validation"] = dataset.spare_validation
        signature = digest(signature, files_signature(dataset.root, [dataset.spare_validation]))
    names = [name for name in _ORDER if name in parts]
    whole = _examine_once(signature, [parts[name] for name in names], spec.white_level or WHITE)

    found = {}
    start = 0
    for name in names:
        rows = slice(start, start + len(parts[name].labels))
        found[name] = Contents(whole.groups[rows], whole.checksums[rows])
        start = rows.stop
    return found


def contents_of_array(images: np.ndarray, labels: np.ndarray) -> Contents:
    """Find the copies among uint8 NCHW `images`."""
    if images.shape[1] not in (1, 3):  # They are no pictures, so their channels are laid one under another.
        images = images.reshape(len(images), 1, -1, images.shape[3])
    return examine([Part.of_array(lambda: images.transpose(0, 2, 3, 1), labels)])


def distinct_rows(groups: np.ndarray) -> np.ndarray:
    """The first row of each set of copies, in ascending order."""
    return np.sort(np.unique(groups, return_index=True)[1])
