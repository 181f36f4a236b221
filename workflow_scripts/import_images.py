"""Stores adversarial images that were made elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from pubdef.inputs.data.listing import image_files
from pubdef.inputs.data.pixels import file_shape, fit
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.writer import DeltaWriter
from pubdef_core.data.stores import ImageStore
from pubdef_core.errors import PubDefError

Reader = Callable[[slice], np.ndarray]
"""From rows of the test store to their uint8 NCHW counterparts."""


def _endings(name: str) -> list[str]:
    """`test/cat/01.jpg` is known as `test/cat/1`, `cat/1` and `1`, in any letter case."""
    parts = PurePosixPath(name.casefold()).with_suffix("").parts
    parts = tuple(str(int(part)) if part.isdecimal() else part for part in parts)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _matching(folder: Path, wanted: Sequence[str]) -> list[Path]:
    """The file whose path shares the longest ending with each of `wanted`."""
    known = defaultdict(list)
    for name in image_files(folder, folder):
        for ending in _endings(name):
            known[ending].append(name)
    owners: dict[str, str] = {}
    for name in wanted:
        found = next((known[ending] for ending in _endings(name) if ending in known), [])
        if len(found) != 1:
            problem = f"both {found[0]} and {found[1]}" if found else "no file"
            raise PubDefError(f"{folder} has {problem} for the test image {name}. Give each just one.")
        if (other := owners.setdefault(found[0], name)) != name:
            raise PubDefError(f"{folder / found[0]} fits both {other} and {name}. Keep the class folders.")
    return [folder / name for name in owners]


def _from_folder(folder: Path, clean: ImageStore) -> Reader:
    shape = clean.task.shape
    files = _matching(folder, clean.files)
    for file in files:
        if (size := file_shape(file)[1:]) != shape[1:]:
            raise PubDefError(
                f"{file} is {size[0]}×{size[1]}, and the test images are {shape[1]}×{shape[2]}. Resizing "
                "would blunt the attack, so make it on images of the study's size."
            )
    return lambda rows: np.stack([fit(file, task=shape, stored=shape) for file in files[rows]])


def _from_array(file: Path, clean: ImageStore) -> Reader:
    try:
        array = np.lib.format.open_memmap(file, "r")
    except ValueError as error:
        raise PubDefError(f"{file} is neither a folder nor an .npy file of images: {error}.") from None
    shape, given = clean.task.shape, array.shape
    images = array[:, None] if array.ndim == 3 else array
    images = images.transpose(0, 3, 1, 2) if images.ndim == 4 and images.shape[1:] != shape else images
    if images.shape[1:] != shape or len(images) <= clean.origins.max():
        raise PubDefError(
            f"{file} has the shape {given}. It needs an image of {'×'.join(map(str, shape))} for each of "
            f"the data's first {clean.origins.max() + 1:,} test images, in their order."
        )

    def read(rows: slice) -> np.ndarray:
        pixels = images[clean.origins[rows]]
        levels = np.rint(pixels * np.float64(255)) if pixels.dtype.kind == "f" else pixels
        if pixels.dtype.kind not in "fiu" or not ((levels >= 0) & (levels <= 255)).all():
            raise PubDefError(f"{file} must hold whole numbers from 0 to 255, or floats in [0, 1].")
        return levels.astype(np.uint8)

    return read


def import_images(folder: Path, *, request: Request, images: Path, origin: Path) -> None:
    """They are kept as they are, and the store says how many exceed the budget in `request`."""
    clean, threat = ImageStore(images), request.attack.threat
    read = _from_folder(origin, clean) if origin.is_dir() else _from_array(origin, clean)
    whole = {"epsilon": 1.0, "norm": None}  # What the store itself is held to.
    unlimited = request.model_copy(update={"attack": request.attack.model_copy(update=whole)})
    writer, distances, beyond = DeltaWriter(folder, unlimited, clean), [], 0
    for block in clean.blocks:
        delta = read(clean.rows(block)).astype(np.int16) - clean.read(block)
        distances.append(threat.measure(delta).max())
        beyond += int(threat.exceeded_by(delta).sum())
        writer.write(0, block, {"delta": delta})
    found = {"beyond_budget": beyond, "largest_distance": float(max(distances))}
    writer.finish({"source_digest": "", "source_identities": [], **found}, whole=True)
