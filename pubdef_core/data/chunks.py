"""Zarr arrays whose every chunk is written, checksummed and checked when read."""

import hashlib
import math
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec, ZstdCodec

from pubdef_core.data.packs import end_of_chunk
from pubdef_core.errors import DamagedArtifactError, PubDefError, check_format
from pubdef_core.provenance import library_versions

FORMAT = 1
PACKED_FORMAT = 2
"""The version of a store whose files hold several chunks each. Others keep 1, which earlier releases read."""


def _fill_value(dtype: DTypeLike) -> str | float:
    """Choose a value that real data never holds, since other programs read a missing chunk as that value."""
    if dtype is str:
        return ""
    kind: np.dtype[Any] = np.dtype(dtype)
    if kind.kind == "f":
        return np.nan
    return np.iinfo(kind).min


class Chunked:
    """One array of a store, addressed by chunk. Trailing indices that are left out are 0."""

    def __init__(self, store: Path, name: str, *, writable: bool = False) -> None:
        self.store = store
        self.name = name
        try:
            array = zarr.open_array(store / name, mode="r+" if writable else "r", zarr_format=3)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedArtifactError(store, f"its array '{name}' cannot be opened") from error
        # Zarr leaves out a chunk that is all fill value, which would make it look deleted.
        self.array = array.with_config({"write_empty_chunks": True})
        self.grid = tuple(
            math.ceil(size / side) for size, side in zip(array.shape, array.chunks, strict=True)
        )
        """How many chunks there are along each dimension."""
        self.per_file = np.floor_divide(array.shards or array.chunks, array.chunks)
        """How many of those one file holds."""

    @classmethod
    def create(
        cls,
        store: Path,
        name: str,
        dtype: DTypeLike,
        sizes: Mapping[str, int],
        chunks: Mapping[str, int],
        *,
        pack: int | None = None,
        separator: Literal["/", "."] = "/",
    ) -> "Chunked":
        """Create an empty array. `sizes` names its dimensions in order; those not in `chunks` stay whole.

        With `pack`, a file holds that many chunks of samples, and is written by `write_pack`. The `separator`
        "." puts all files in one folder.
        """
        chunk = {dimension: min(chunks.get(dimension, size), size) for dimension, size in sizes.items()}
        compressors = (ZstdCodec(level=1), Crc32cCodec())
        encoding: dict[str, Any] = {"chunks": tuple(chunk.values()), "compressors": compressors}
        if pack:
            sharding = ShardingCodec(
                chunk_shape=tuple(chunk.values()),
                codecs=(BytesCodec(), *compressors),
                index_codecs=(BytesCodec(),),
            )
            in_file = chunk | {"sample": pack * chunk["sample"]}
            encoding = {"chunks": tuple(in_file.values()), "serializer": sharding, "compressors": None}
        zarr.create_array(
            store / name,
            shape=tuple(sizes.values()),
            dimension_names=tuple(sizes),
            dtype=dtype,
            fill_value=_fill_value(dtype),
            chunk_key_encoding={"name": "default", "separator": separator},
            overwrite=True,
            **encoding,
        )
        return cls(store, name, writable=True)

    def indices(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(self.grid)

    def _padded(self, index: Sequence[int]) -> tuple[int, ...]:
        return (*index, *[0] * (self.array.ndim - len(index)))

    def _spans(self, index: Sequence[int]) -> tuple[slice, ...]:
        sides = zip(self._padded(index), self.array.chunks, strict=True)
        return tuple(slice(number * side, (number + 1) * side) for number, side in sides)

    def file(self, *index: int) -> Path:
        numbers = np.floor_divide(self._padded(index), self.per_file)
        return self.store / self.name / self.array.metadata.encode_chunk_key(tuple(numbers.tolist()))

    def _damaged(self, index: Sequence[int], state: str) -> DamagedArtifactError:
        return DamagedArtifactError(self.store, f"chunk {self.file(*index).relative_to(self.store)} {state}")

    def _end(self, index: Sequence[int]) -> int:
        """Return where a chunk ends in its file. Raise if it is absent, where Zarr would give fill values."""
        file = self.file(*index)
        if not file.exists():
            raise self._damaged(index, "is missing")
        if not self.array.shards:
            return file.stat().st_size
        within = np.mod(self._padded(index), self.per_file)
        place = np.ravel_multi_index(tuple(within), tuple(self.per_file))
        end = end_of_chunk(file, int(place), int(self.per_file.prod()))
        if end is None:
            raise self._damaged(index, "is cut short or corrupted")
        return end

    def read(self, *index: int) -> np.ndarray:
        self._end(index)
        try:
            return np.asarray(self.array[self._spans(index)])
        except (ValueError, RuntimeError) as error:
            raise self._damaged(index, "fails its checksum") from error

    def read_all(self) -> np.ndarray:
        whole = np.empty(self.array.shape, self.array.dtype)
        for index in self.indices():
            whole[self._spans(index)] = self.read(*index)
        return whole

    def write(self, values: np.ndarray, *index: int) -> None:
        # Zarr reads the old chunk before it writes a short last one, and the old one may be the damaged one.
        self.file(*index).unlink(missing_ok=True)
        self.array.blocks[index] = values

    def holds(self, *index: int) -> bool:
        """Whether the chunk is there and passes its checksum."""
        try:
            self.read(*index)
        except DamagedArtifactError:
            return False
        return True

    def digest(self) -> str:
        """Hash the checksums that end the chunks, which spares reading them. Packing does not change it."""
        checksums = hashlib.sha256()
        for index in self.indices():
            with self.file(*index).open("rb") as file:
                file.seek(self._end(index) - 4)
                checksums.update(file.read(4))
        return checksums.hexdigest()


def seal(
    store: Path, kind: str, attributes: Mapping[str, Any], **coordinates: Mapping[str, Sequence[str]]
) -> None:
    """Finish a store by writing its attributes. Until then the folder cannot be opened as one.

    `coordinates` are, for each dimension, the names by which xarray selects along it.
    """
    names = []
    for dimension, columns in coordinates.items():
        for name, values in columns.items():
            array = Chunked.create(store, name, str, {dimension: len(values)}, {})
            array.write(np.array(values, np.dtypes.StringDType()))
            names.append(name)
    for leftover in list(store.glob("*/**/*.partial")) + list(store.glob("zarr.*.partial")):
        leftover.unlink()  # A write that was killed.
    header = {"format_version": FORMAT, "kind": kind, "versions": library_versions()}
    if names:
        header["coordinates"] = " ".join(names)
    (store / "zarr.json").unlink(missing_ok=True)
    zarr.create_group(store, attributes=header | dict(attributes))
    with warnings.catch_warnings():
        # Zarr warns that this is not yet in the format's specification; xarray warns when it is absent.
        warnings.simplefilter("ignore")
        zarr.consolidate_metadata(store)


def read_attributes(store: Path, kind: str | None = None) -> dict[str, Any]:
    """Read a store's attributes, and refuse a folder that is no finished store of this `kind`."""
    if not store.is_dir():
        raise PubDefError(f"There is no store at {store}.")
    if store.suffix not in (".zarr", ".partial") and not (store / "zarr.json").exists():
        raise PubDefError(f"{store} is not a store. Stores are the folders whose names end in .zarr.")
    try:
        attributes = dict(zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=False).attrs)
    except (FileNotFoundError, ValueError) as error:
        raise PubDefError(
            f"{store} is not a whole store: its zarr.json is missing or unreadable. "
            "If a run wrote it, delete it and run again."
        ) from error
    check_format(store, attributes.get("format_version"), PACKED_FORMAT)
    if kind and attributes["kind"] != kind:
        raise PubDefError(f"{store} holds {attributes['kind']}, not {kind}.")
    return attributes


def remove_store(store: Path, kind: str) -> None:
    """Delete a finished store of this `kind`, if there is one. Anything else at that path is an error."""
    if store.exists():
        read_attributes(store, kind)
        shutil.rmtree(store)
