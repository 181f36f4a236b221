"""Writes a store of perturbations so that it can be resumed, and built by shards that share no file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pubdef_core.artifacts import write_json
from pubdef_core.data.chunks import Chunked, seal
from pubdef_core.data.stores import ImageStore
from pubdef_core.provenance import digest
from pubdef_core.study.requests import Request

SHARD_NOTE = "shard.json"


class DeltaWriter:
    """A unit of work is one copy of one block. It is done when its `delta` chunk, written last, is sound."""

    def __init__(self, folder: Path, request: Request, clean: ImageStore) -> None:
        self.folder, self.request, self.clean = folder, request, clean
        self.samples = request.count(len(clean))
        self.threat = request.attack.threat
        self.cropped = request.crop or request.flip or clean.images.array.shape[1:] != clean.task.shape
        rows = {"copy": request.copies, "sample": self.samples}
        layout: dict[str, tuple[type, dict[str, int]]] = {"stuck": (np.int8, rows), "l2": (np.float32, rows)}
        if not request.for_training:
            layout["source_predicted"] = (np.int32, rows)
            layout |= {"target": (np.int32, rows)} if request.attack.target else {}
        layout |= {"clipped": (np.int8, rows)} if request.attack.function else {}
        if self.cropped:
            layout["crop"] = (np.int16, rows | {"top_left_flip": 3})
        pixels = dict(zip(("channel", "y", "x"), clean.task.shape, strict=True))
        layout["delta"] = (self.threat.stored_as, rows | pixels)
        self.arrays = {
            name: Chunked(folder, name, writable=True)
            if (folder / name / "zarr.json").exists()
            else Chunked.create(folder, name, dtype, sizes, {"copy": 1, "sample": clean.block_size})
            for name, (dtype, sizes) in layout.items()
        }

    def missing(self, shard: tuple[int, int]) -> list[tuple[int, int]]:
        """Shard (k, n) has every nth unit from the kth on."""
        units = [(index[0], index[1]) for index in self.arrays["delta"].indices()][shard[0] :: shard[1]]
        return [unit for unit in units if not all(array.holds(*unit) for array in self.arrays.values())]

    def write(self, copy: int, block: int, columns: Mapping[str, np.ndarray]) -> None:
        """An array that `columns` lacks gets zeros."""
        delta = columns["delta"]
        flats = (delta[row : row + 10].astype(np.float32) for row in range(0, len(delta), 10))
        flats = (flat.reshape(len(flat), -1) for flat in flats)  # A whole block of floats may not fit.
        l2 = np.sqrt(np.concatenate([np.einsum("ij,ij->i", flat, flat) for flat in flats])) / 255
        for name, array in self.arrays.items():
            values = l2 if name == "l2" else columns.get(name, np.zeros(len(delta)))
            array.write(np.asarray(values).astype(array.array.dtype, copy=False)[None], copy, block)

    def finish(self, attributes: Mapping[str, Any], *, whole: bool) -> None:
        if not whole:
            write_json(self.folder / SHARD_NOTE, attributes)
            return
        content = [self.arrays[name].digest() for name in ("delta", "crop") if name in self.arrays]
        described = {
            "source": self.request.source,
            "split": self.request.split,
            "seed": self.request.seed,
            "attack": self.request.attack.settings(),
            "unit": "1/255" if self.threat.on_grid else "1/255, as floats",
            "cropped": self.cropped,
            "images": Path(os.path.relpath(self.clean.path, self.folder)).as_posix(),
            "images_digest": self.clean.attributes["digest"],
            "digest": digest(content, self.clean.attributes["digest"]),
        }
        seal(
            self.folder,
            "perturbations",
            described | dict(attributes),
            sample=self.clean.coordinates(self.samples),
        )
