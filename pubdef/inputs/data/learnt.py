"""Records the checksums of the images that a model was trained on, so that it is never tested on them.

The record is in the metadata of the weights file, so it goes wherever that is copied or exported.
"""

import base64
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from pubdef_core.data.chunks import Chunked
from pubdef_core.errors import PubDefError

TRAINED_ON = "pubdef_trained_on"
"""The record's key in a file's metadata."""
CHECKSUM = "checksum"
"""The name of the array of checksums in a store of images."""
Learnt = frozenset[int]
"""The checksums of a model's training images."""


def store_checksums(store: Path, checksums: np.ndarray) -> None:
    Chunked.create(store, CHECKSUM, np.uint64, {"sample": len(checksums)}, {}).write(checksums)


def stored_checksums(store: Path) -> np.ndarray:
    """The checksum of each image in the store. It is empty for a public data set, and for an older store."""
    if not (store / CHECKSUM).exists():
        return np.empty(0, np.uint64)
    return Chunked(store, CHECKSUM).read_all()


def learnt_from(*stores: Path) -> Learnt:
    return frozenset(checksum for store in stores for checksum in stored_checksums(store).tolist())


def to_notes(learnt: Learnt) -> dict[str, str]:
    """Encode the record as an entry of a file's metadata."""
    if not learnt:
        return {}
    checksums = np.array(sorted(learnt), "<u8")
    return {TRAINED_ON: base64.b64encode(checksums.tobytes()).decode()}


def from_notes(notes: Mapping[str, str]) -> Learnt:
    return frozenset(np.frombuffer(base64.b64decode(notes.get(TRAINED_ON, "")), "<u8").tolist())


def from_files(files: Iterable[Path]) -> Learnt:
    """Join the records of these files. Those that are not safetensors are skipped."""
    learnt: Learnt = frozenset()
    for file in files:
        with suppress(SafetensorError), safe_open(file, "numpy") as weights:
            learnt |= from_notes(weights.metadata() or {})
    return learnt


def refuse_learnt(
    learnt: Learnt, checksums: np.ndarray, names: Sequence[str], model: str = "The model"
) -> None:
    """Stop if the model has learnt from any of these test images."""
    seen = [row for row, checksum in enumerate(checksums.tolist()) if checksum in learnt]
    if not seen:
        return
    examples = ", ".join(names[row] for row in seen[:3])
    raise PubDefError(
        f"{model} was trained on {len(seen):,} of the {len(checksums):,} test images, such as {examples}. "
        "Test it on other images. If one folder was split for its training, give the same data.test_share.",
        keys=["data.test_share"],
    )
