"""Reads a whole store, a chunk at a time, and says what is wrong with it and what it holds."""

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
"""In grey levels: what a float perturbation may overshoot the pixel range by."""


def array_names(store: Path, attributes: Mapping[str, Any]) -> list[str]:
    """The arrays that a store of this kind must have, and any others that it has."""
    required = {
        "images": ["images", "labels", "index"],
        "predictions": ["predicted", "correct", "labels"],
        "perturbations": ["delta", "l2", "stuck"]
        + (["crop"] if attributes.get("cropped") else [])
        + ([] if attributes.get("split") in TRAINING_SPLITS else ["source_predicted"]),
    }.get(attributes["kind"], [])
    return list(dict.fromkeys([*required, *sorted(file.parent.name for file in store.glob("*/zarr.json"))]))


def _content_digest(store: Path, attributes: Mapping[str, Any]) -> str | None:
    """As `write_images` and `DeltaWriter` compute it."""
    if attributes["kind"] == "perturbations":
        names = ["delta", "crop"] if attributes["cropped"] else ["delta"]
        return digest([Chunked(store, name).digest() for name in names], attributes["images_digest"])
    if attributes["kind"] != "images":
        return None
    images, content = Chunked(store, "images"), hashlib.sha256(Chunked(store, "labels").read_all().tobytes())
    for index in images.indices():
        content.update(np.ascontiguousarray(images.read(*index)).data)
    return content.hexdigest()


def damage(store: Path, attributes: Mapping[str, Any]) -> list[str]:
    """Every missing or corrupted chunk. Sound chunks that were swapped or rewritten show in the digest."""
    problems = []
    for name in array_names(store, attributes):
        try:
            array = Chunked(store, name)
        except DamagedArtifactError:
            problems.append(f"the array '{name}' cannot be opened")
            continue
        for file in (array.file(*index) for index in array.indices() if not array.holds(*index)):
            state = "fails its checksum" if file.exists() else "is missing"
            problems.append(f"chunk {file.relative_to(store).as_posix()} {state}")
    if not problems and _content_digest(store, attributes) not in (None, attributes.get("digest")):
        problems.append("its content no longer matches its digest, so a chunk was rewritten or swapped")
    return problems


def with_clean_images(store: Path) -> AttackStore | str:
    """The store beside the images that it perturbs, or why they cannot be had."""
    try:
        return AttackStore(store)
    except PubDefError as error:
        return str(error)


@dataclass(frozen=True)
class Budget:
    """How much of its budget an attack used. `linf` is in grey levels, and `l2` for pixels in [0, 1]."""

    linf: np.ndarray
    l2: np.ndarray
    """One value of each for every copy of every image."""
    allowed: ThreatModel
    beyond: int
    """Images that exceed it."""
    out_of_range: int
    """Images with a pixel outside 0..255."""

    def violations(self) -> Iterator[str]:
        if self.beyond:
            yield f"{self.beyond:,} image(s) exceed the budget of {self.allowed}"
        if self.out_of_range:
            yield f"{self.out_of_range:,} image(s) leave the range of pixels"


def measure_budget(store: Path, attributes: Mapping[str, Any], attacked: AttackStore | None) -> Budget:
    """From the perturbations themselves. The range of pixels is checked only with `attacked`."""
    delta = Chunked(store, "delta")
    # A search gives its attacks names, such as pgd@50, that a study may not use.
    allowed = AttackSpec(**attributes["attack"] | {"name": "stored"}).threat
    linf, l2, beyond, out_of_range = [], [], 0, 0
    for copy, block, *_ in delta.indices():
        values = delta.read(copy, block)[0]
        if attacked is not None:
            clean = attacked.originals(block, copy)
            if values.dtype == np.int8 and allowed.stored_as is not np.int8:  # Release 0.1.0 let these wrap.
                values = attacked.read(block, copy).astype(np.int16) - clean
            pixels = np.add(clean, values, dtype=np.float32)
            out_of_range += int(np.sum(~((pixels >= -ROUNDING) & (pixels <= 255 + ROUNDING)).all((1, 2, 3))))
        flat = np.abs(values.reshape(len(values), -1), dtype=np.float32)
        linf.append(flat.max(1))
        l2.append(np.sqrt(np.einsum("ij,ij->i", flat, flat)) / 255)
        beyond += int(allowed.exceeded_by(values).sum())
    return Budget(np.concatenate(linf), np.concatenate(l2), allowed, beyond, out_of_range)
