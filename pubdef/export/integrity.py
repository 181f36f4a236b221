"""Checks a whole store for damage and for broken budgets, reading one chunk at a time."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pubdef_core.attacks.request import TRAINING_SPLITS
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.stores import AttackStore
from pubdef_core.errors import DamagedArtifactError, PubDefError
from pubdef_core.provenance import digest
from pubdef_core.threats import ThreatModel

ROUNDING = 0.01
"""A float perturbation may overshoot the range of pixels by this many grey levels."""


def _required_arrays(attributes: Mapping[str, Any]) -> list[str]:
    if attributes["kind"] == "images":
        return ["images", "labels", "index"]
    if attributes["kind"] == "predictions":
        return ["predicted", "correct", "labels"]
    if attributes["kind"] != "perturbations":
        return []
    names = ["delta", "l2", "stuck"]
    if attributes.get("cropped"):
        names.append("crop")
    if attributes.get("split") not in TRAINING_SPLITS:
        names.append("source_predicted")
    return names


def array_names(store: Path, attributes: Mapping[str, Any]) -> list[str]:
    """The arrays that a store of this kind must have, and any others that it has."""
    present = sorted(file.parent.name for file in store.glob("*/zarr.json"))
    return list(dict.fromkeys([*_required_arrays(attributes), *present]))


def _content_digest(store: Path, attributes: Mapping[str, Any]) -> str | None:
    """Compute the store's digest again, as `write_images` and `DeltaWriter` do. Other kinds have none."""
    if attributes["kind"] == "perturbations":
        names = ["delta"]
        if attributes["cropped"]:
            names.append("crop")
        return digest([Chunked(store, name).digest() for name in names], attributes["images_digest"])
    if attributes["kind"] != "images":
        return None
    images = Chunked(store, "images")
    content = hashlib.sha256(Chunked(store, "labels").read_all().tobytes())
    for index in images.indices():
        content.update(np.ascontiguousarray(images.read(*index)).data)
    return content.hexdigest()


def damage(store: Path, attributes: Mapping[str, Any]) -> list[str]:
    """Describe each missing or corrupted chunk. Valid chunks that were swapped show in the digest."""
    problems = []
    for name in array_names(store, attributes):
        try:
            array = Chunked(store, name)
        except DamagedArtifactError:
            problems.append(f"the array '{name}' cannot be opened")
            continue
        for index in array.indices():
            if array.holds(*index):
                continue
            file = array.file(*index)
            state = "fails its checksum" if file.exists() else "is missing"
            problems.append(f"chunk {file.relative_to(store).as_posix()} {state}")
    if not problems and _content_digest(store, attributes) not in (None, attributes.get("digest")):
        problems.append("its content no longer matches its digest, so a chunk was rewritten or swapped")
    return problems


def with_clean_images(store: Path) -> AttackStore | str:
    """Open an attack together with its clean images. If they cannot be opened, return the reason."""
    try:
        return AttackStore(store)
    except PubDefError as error:
        return str(error)


@dataclass(frozen=True)
class Budget:
    """How much of its budget an attack used."""

    linf: np.ndarray
    """For every copy of every image, in grey levels."""
    l2: np.ndarray
    """For every copy of every image, with pixels in [0, 1]."""
    allowed: ThreatModel
    beyond: int
    """Images that exceed what is allowed."""
    out_of_range: int
    """Images with a pixel outside 0..255."""

    def violations(self) -> Iterator[str]:
        if self.beyond:
            yield f"{self.beyond:,} image(s) exceed the budget of {self.allowed}"
        if self.out_of_range:
            yield f"{self.out_of_range:,} image(s) leave the range of pixels"


def measure_budget(store: Path, attributes: Mapping[str, Any], attacked: AttackStore | None) -> Budget:
    """Measure the stored perturbations. The range of pixels is checked only if `attacked` is given."""
    delta = Chunked(store, "delta")
    # A search gives its attacks names, such as pgd@50, that a study may not use.
    allowed = AttackSpec(**attributes["attack"] | {"name": "stored"}).threat
    linf = []
    l2 = []
    beyond = 0
    out_of_range = 0
    for copy, block, *_ in delta.indices():
        values = delta.read(copy, block)[0]
        if attacked is not None:
            clean = attacked.originals(block, copy)
            if values.dtype == np.int8 and allowed.stored_as is not np.int8:  # Release 0.1.0 let these wrap.
                values = attacked.read(block, copy).astype(np.int16) - clean
            pixels = np.add(clean, values, dtype=np.float32)
            in_range = (pixels >= -ROUNDING) & (pixels <= 255 + ROUNDING)
            out_of_range += int(np.sum(~in_range.all((1, 2, 3))))
        flat = np.abs(values.reshape(len(values), -1), dtype=np.float32)
        linf.append(flat.max(1))
        l2.append(np.sqrt(np.einsum("ij,ij->i", flat, flat)) / 255)
        beyond += int(allowed.exceeded_by(values).sum())
    return Budget(np.concatenate(linf), np.concatenate(l2), allowed, beyond, out_of_range)
