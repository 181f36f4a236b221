"""Which images are the same picture, whatever their names and formats."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from pubdef_core.artifacts import replacing
from pubdef_core.data.dataset import Dataset, Picture
from pubdef_core.data.listing import ALWAYS_READ
from pubdef_core.data.pixels import decode
from pubdef_core.errors import PubDefError
from pubdef_core.locations import cache_folder
from pubdef_core.provenance import digest
from pubdef_core.study.data import DataSpec, Reading, Split

AS_SEEN = Reading(background="white")
"""Cut-outs may differ in their alpha channel alone."""


def _fingerprint(picture: Picture, decodes: bool) -> bytes:
    if not isinstance(picture, Path):
        return hashlib.sha256(np.ascontiguousarray(picture).data).digest()
    with suppress(PubDefError):  # The job that stores it says what is wrong.
        if decodes:
            return hashlib.sha256(decode(picture, AS_SEEN).convert("RGB").tobytes()).digest()
    return hashlib.sha256(picture.read_bytes()).digest()


def fingerprints(dataset: Dataset, spec: DataSpec, name: Split) -> np.ndarray:
    """A number for each image of a part: of its pixels, or of its bytes in a folder too large to decode.

    A public data set is taken as it is published, so all of its images count as different.
    """
    part = dataset.parts[name]
    if spec.name:
        return np.arange(len(part.labels)) + (2**32 if name == "test" else 0)
    memo = cache_folder() / "fingerprints" / digest(dataset.signature(), name, part.files)
    with suppress(OSError):
        return np.fromfile(memo, np.int64)
    files = (dataset.root / file for other in dataset.parts.values() for file in other.files or ())
    decodes = sum(file.stat().st_size for file in files) < ALWAYS_READ
    with tempfile.TemporaryDirectory() as scratch:
        pictures = part.pictures(np.arange(len(part.labels)), Path(scratch))
        found = b"".join(_fingerprint(picture, decodes)[:8] for picture in pictures)
    with suppress(OSError), replacing(memo) as draft:  # The cache may be read-only.
        draft.write_bytes(found)
    return np.frombuffer(found, np.int64)
