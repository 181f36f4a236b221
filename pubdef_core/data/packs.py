"""Several chunks in one file, laid out as Zarr's sharding codec specifies.

The encoded chunks come first. An index of each one's offset and length ends the file. Zarr's own writer would
encode them all again, and hold them all in memory.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from pubdef_core.files import replacing

_ENTRY = struct.Struct("<QQ")
_ABSENT = 2**64 - 1


def write_pack(file: Path, chunks: Sequence[Path], places: int) -> None:
    """Join the files of encoded `chunks`. An array's last pack may have more `places` than chunks."""
    index = []
    with replacing(file) as draft, draft.open("wb") as pack:
        for chunk in chunks:
            content = chunk.read_bytes()
            index.append(_ENTRY.pack(pack.tell(), len(content)))
            pack.write(content)
        index += [_ENTRY.pack(_ABSENT, _ABSENT)] * (places - len(chunks))
        pack.writelines(index)


def end_of_chunk(file: Path, place: int, places: int) -> int | None:
    """Return where a chunk ends in the pack, or None if the index names no bytes that the file has."""
    with file.open("rb") as pack:
        index = pack.seek(0, os.SEEK_END) - places * _ENTRY.size
        if index < 0:
            return None
        pack.seek(index + place * _ENTRY.size)
        offset, length = _ENTRY.unpack(pack.read(_ENTRY.size))
    if length == 0 or offset + length > index:
        return None
    return int(offset + length)
