"""Writes a store of perturbations so that it can be resumed, and built by shards that share no file."""

import os
import shutil
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pubdef_core.attacks.request import Request
from pubdef_core.data.chunks import PACKED_FORMAT, Chunked, seal
from pubdef_core.data.packs import write_pack
from pubdef_core.data.stores import ImageStore
from pubdef_core.files import link_file, write_json
from pubdef_core.provenance import digest

SHARD_NOTE = "shard.json"
LOOSE = "loose"
"""The folder of an unfinished store that holds the blocks whose pack is not yet full."""


class _Array(NamedTuple):
    dtype: type
    sizes: dict[str, int]


class DeltaWriter:
    """Writes a store of perturbations in units, each of which is one copy of one block.

    A unit is done when its `delta` chunk, written last, is sound. With `pack`, each file holds that many
    blocks, which are kept one by one until the last is written. A `counted` store holds its attack's passes.
    """

    def __init__(
        self,
        folder: Path,
        request: Request,
        clean: ImageStore,
        pack: int | None = None,
        *,
        counted: bool = False,
    ) -> None:
        self.folder = folder
        self.request = request
        self.clean = clean
        self.pack = pack
        self.samples = request.count(len(clean))
        self.threat = request.attack.threat
        self.cropped = request.crop or request.flip or clean.images.array.shape[1:] != clean.task.shape
        self._layout = self._plan_arrays(counted)
        self.arrays = self._opened(folder, pack)
        self._loose = self.arrays
        if pack:
            self._loose = self._opened(folder / LOOSE, None)

    def _plan_arrays(self, counted: bool) -> dict[str, _Array]:
        """List the store's arrays, in the order in which they are written."""
        request = self.request
        rows = {"copy": request.copies, "sample": self.samples}
        layout = {"stuck": _Array(np.int8, rows), "l2": _Array(np.float32, rows)}
        if not request.for_training:
            layout["source_predicted"] = _Array(np.int32, rows)
            if request.attack.target:
                layout["target"] = _Array(np.int32, rows)
        if request.attack.function:
            layout["clipped"] = _Array(np.int8, rows)
        if counted:
            layout["passes"] = _Array(np.float32, rows | {"forward_backward": 2})
        if self.cropped:
            layout["crop"] = _Array(np.int16, rows | {"top_left_flip": 3})
        pixels = dict(zip(("channel", "y", "x"), self.clean.task.shape, strict=True))
        layout["delta"] = _Array(self.threat.stored_as, rows | pixels)
        return layout

    def _opened(self, folder: Path, pack: int | None) -> dict[str, Chunked]:
        """Open the arrays in `folder`, and create those that are not there yet."""
        chunks = {"copy": 1, "sample": self.clean.block_size}
        separator: Literal["/", "."] = "." if self.pack else "/"
        arrays = {}
        for name, (dtype, sizes) in self._layout.items():
            if (folder / name / "zarr.json").exists():
                array = Chunked(folder, name, writable=True)
            else:
                array = Chunked.create(folder, name, dtype, sizes, chunks, pack=pack, separator=separator)
            arrays[name] = array
        return arrays

    def _blocks_with(self, block: int) -> range:
        """The blocks that share a file with this one, itself included."""
        size = self.pack or 1
        start = block - block % size
        return range(start, min(start + size, self.arrays["delta"].grid[1]))

    def _files_of(self, shard: tuple[int, int]) -> list[tuple[int, range]]:
        """List a shard's files, each as a copy and its blocks. Shard (k, n) has every nth from the kth on."""
        copies, blocks = self.arrays["delta"].grid[:2]
        starts = range(0, blocks, self.pack or 1)
        files = [(copy, self._blocks_with(start)) for copy in range(copies) for start in starts]
        return files[shard[0] :: shard[1]]

    def missing(self, shard: tuple[int, int]) -> list[tuple[int, int]]:
        """The units that are still to be written, in the order that they must be written in."""
        units = []
        for copy, blocks in self._files_of(shard):
            if not all(_holds(self.arrays, copy, block) for block in blocks):
                units += [(copy, block) for block in blocks[:-1] if not _holds(self._loose, copy, block)]
                units.append((copy, blocks[-1]))  # Even if it is there, since writing it makes the pack.
        return units

    def write(self, copy: int, block: int, columns: Mapping[str, np.ndarray]) -> None:
        """Write one unit. An array that `columns` lacks gets zeros."""
        columns = {**columns, "l2": _l2_norms(columns["delta"])}
        for name, array in self._loose.items():
            values = columns.get(name, np.zeros(len(columns["delta"])))
            array.write(np.asarray(values).astype(array.array.dtype, copy=False)[None], copy, block)
        if self.pack and block == self._blocks_with(block)[-1]:
            self._pack(copy, self._blocks_with(block), self.pack)

    def _pack(self, copy: int, blocks: range, places: int) -> None:
        chunks = {name: [array.file(copy, block) for block in blocks] for name, array in self._loose.items()}
        for name, array in self.arrays.items():
            write_pack(array.file(copy, blocks[0]), chunks[name], places)
        for file in chain(*chunks.values()):
            file.unlink()

    def take_over(self, folder: Path, shard: tuple[int, int]) -> None:
        """Link the files that a shard has written in its `folder`."""
        for name, array in self.arrays.items():
            part = Chunked(folder, name)
            for copy, blocks in self._files_of(shard):
                for block in blocks:
                    part.read(copy, block)  # Raises if the chunk is missing or corrupted.
                file = array.file(copy, blocks[0])
                file.parent.mkdir(parents=True, exist_ok=True)
                link_file(part.file(copy, blocks[0]), file)

    def finish(self, attributes: Mapping[str, Any], *, whole: bool) -> None:
        """Seal the store. A shard is not `whole`, and only leaves its attributes for whoever joins it."""
        if self.pack:
            shutil.rmtree(self.folder / LOOSE)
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
        if self.pack:
            described["format_version"] = PACKED_FORMAT
        names = self.clean.coordinates(self.samples)
        seal(self.folder, "perturbations", described | dict(attributes), sample=names)


def _l2_norms(delta: np.ndarray) -> np.ndarray:
    """Measure each perturbation, ten at a time, since a whole block of floats may not fit in memory."""
    squares = []
    for row in range(0, len(delta), 10):
        part = delta[row : row + 10]
        flat = part.astype(np.float32).reshape(len(part), -1)
        squares.append(np.einsum("ij,ij->i", flat, flat))
    return np.sqrt(np.concatenate(squares)) / 255


def _holds(arrays: Mapping[str, Chunked], copy: int, block: int) -> bool:
    return all(array.holds(copy, block) for array in arrays.values())
