"""Zarr arrays whose every chunk is written, checksummed and checked when read."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import Crc32cCodec, ZstdCodec

from pubdef_core.errors import DamagedArtifactError, PubDefError, check_format
from pubdef_core.provenance import library_versions

FORMAT = 1


class Chunked:
    """One array of a store, addressed by chunk. Trailing indices that are left out are 0."""

    def __init__(self, store: Path, name: str, *, writable: bool = False) -> None:
        self.store, self.name = store, name
        try:
            array = zarr.open_array(store / name, mode="r+" if writable else "r", zarr_format=3)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedArtifactError(store, f"its array '{name}' cannot be opened") from error
        # Zarr leaves out a chunk that is all fill value, which would make it look deleted.
        self.array = array.with_config({"write_empty_chunks": True})

    @classmethod
    def create(
        cls, store: Path, name: str, dtype: DTypeLike, sizes: Mapping[str, int], chunks: Mapping[str, int]
    ) -> "Chunked":
        """`sizes` names the dimensions in order. One that `chunks` does not name is kept whole."""
        # Other programs read a missing chunk as the fill value, so that is one which real data never holds.
        kind: np.dtype[Any] = np.dtype(dtype)
        fill = "" if dtype is str else np.nan if kind.kind == "f" else np.iinfo(kind).min
        zarr.create_array(
            store / name,
            shape=tuple(sizes.values()),
            chunks=tuple(min(chunks.get(dimension, size), size) for dimension, size in sizes.items()),
            dimension_names=tuple(sizes),
            dtype=str if dtype is str else kind,
            fill_value=fill,
            compressors=(ZstdCodec(level=1), Crc32cCodec()),
            overwrite=True,
        )
        return cls(store, name, writable=True)

    def indices(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(self.array.cdata_shape)

    def file(self, *index: int) -> Path:
        padded = (*index, *[0] * (self.array.ndim - len(index)))
        return self.store.joinpath(self.name, "c", *map(str, padded))

    def read(self, *index: int) -> np.ndarray:
        file = self.file(*index)
        chunk = file.relative_to(self.store)
        if not file.exists():
            raise DamagedArtifactError(self.store, f"chunk {chunk} is missing")
        try:
            return np.asarray(self.array.blocks[index])
        except (ValueError, RuntimeError) as error:
            raise DamagedArtifactError(self.store, f"chunk {chunk} fails its checksum") from error

    def read_all(self) -> np.ndarray:
        whole = np.empty(self.array.shape, self.array.dtype)
        for index in self.indices():
            spans = (slice(i * n, (i + 1) * n) for i, n in zip(index, self.array.chunks, strict=True))
            whole[tuple(spans)] = self.read(*index)
        return whole

    def write(self, values: np.ndarray, *index: int) -> None:
        # Zarr reads the old chunk before it writes a short last one, and the old one may be the damaged one.
        self.file(*index).unlink(missing_ok=True)
        self.array.blocks[index] = values

    def holds(self, *index: int) -> bool:
        try:
            self.read(*index)
        except DamagedArtifactError:
            return False
        return True

    def digest(self) -> str:
        """Hash the checksums that end the chunk files, which spares reading them."""
        checksums = hashlib.sha256()
        for index in self.indices():
            with self.file(*index).open("rb") as file:
                file.seek(-4, os.SEEK_END)
                checksums.update(file.read())
        return checksums.hexdigest()


def seal(
    store: Path, kind: str, attributes: Mapping[str, Any], **coordinates: Mapping[str, Sequence[str]]
) -> None:
    """Write the group's attributes. Until then the folder is not a store.

    `coordinates` are, for each dimension, the names by which xarray selects along it.
    """
    named = {
        name: (dimension, values) for dimension, own in coordinates.items() for name, values in own.items()
    }
    for name, (dimension, values) in named.items():
        Chunked.create(store, name, str, {dimension: len(values)}, {}).write(
            np.array(values, np.dtypes.StringDType())
        )
    for leftover in list(store.glob("*/**/*.partial")) + list(store.glob("zarr.*.partial")):
        leftover.unlink()  # A write that was killed.
    header = {"format_version": FORMAT, "kind": kind, "versions": library_versions()}
    header |= {"coordinates": " ".join(named)} if named else {}
    (store / "zarr.json").unlink(missing_ok=True)
    zarr.create_group(store, attributes=header | dict(attributes))
    with warnings.catch_warnings():
        # Zarr warns that this is not yet in the format's specification; xarray warns when it is absent.
        warnings.simplefilter("ignore")
        zarr.consolidate_metadata(store)


def read_attributes(store: Path, kind: str | None = None) -> dict[str, Any]:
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
    check_format(store, attributes.get("format_version"), FORMAT)
    if kind and attributes["kind"] != kind:
        raise PubDefError(f"{store} holds {attributes['kind']}, not {kind}.")
    return attributes
