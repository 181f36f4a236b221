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
"""Takes rows of the test store, and returns their adversarial images as uint8 NCHW."""


def _endings(name: str) -> list[str]:
    """List a path's endings in lower case. Those of `test/cat/01.jpg` are `test/cat/1`, `cat/1` and `1`."""
    parts = PurePosixPath(name.casefold()).with_suffix("").parts
    parts = tuple(str(int(part)) if part.isdecimal() else part for part in parts)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _matching(folder: Path, wanted: Sequence[str]) -> list[Path]:
    """For each of the `wanted` names, find the one file whose path shares the longest ending with it."""
    known = defaultdict(list)
    for name in image_files(folder, folder):
        for ending in _endings(name):
            known[ending].append(name)
    image_of: dict[str, str] = {}
    for name in wanted:
        found = next((known[ending] for ending in _endings(name) if ending in known), [])
        advice = "Give each test image exactly one file."
        if not found:
            raise PubDefError(f"{folder} has no file for the test image {name}. {advice}")
        if len(found) > 1:
            raise PubDefError(
                f"{folder} has both {found[0]} and {found[1]} for the test image {name}. {advice}"
            )
        other = image_of.setdefault(found[0], name)
        if other != name:
            raise PubDefError(f"{folder / found[0]} fits both {other} and {name}. Keep the class folders.")
    return [folder / file for file in image_of]


def _from_folder(folder: Path, clean: ImageStore) -> Reader:
    shape = clean.task.shape
    files = _matching(folder, clean.files)
    for file in files:
        size = file_shape(file)[1:]
        if size != shape[1:]:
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
    shape = clean.task.shape
    images: np.ndarray = array
    if images.ndim == 3:  # Grey images with no axis of channels.
        images = images[:, None]
    if images.ndim == 4 and images.shape[1:] != shape:  # The channels may be last.
        images = images.transpose(0, 3, 1, 2)
    if images.shape[1:] != shape or len(images) <= clean.origins.max():
        raise PubDefError(
            f"{file} has the shape {array.shape}. It needs an image of {'×'.join(map(str, shape))} for "
            f"each of the data's first {clean.origins.max() + 1:,} test images, in their order."
        )

    def read(rows: slice) -> np.ndarray:
        pixels = images[clean.origins[rows]]
        levels = pixels
        if pixels.dtype.kind == "f":
            levels = np.rint(pixels * np.float64(255))
        if pixels.dtype.kind not in "fiu" or not ((levels >= 0) & (levels <= 255)).all():
            raise PubDefError(f"{file} must hold whole numbers from 0 to 255, or floats in [0, 1].")
        return levels.astype(np.uint8)

    return read


def import_images(folder: Path, *, request: Request, images: Path, origin: Path) -> None:
    """Store the images at `origin` as they are, and record how many exceed the budget in `request`."""
    clean = ImageStore(images)
    threat = request.attack.threat
    read = _from_folder(origin, clean) if origin.is_dir() else _from_array(origin, clean)
    # A store must keep to the budget in its request, so this one gets a budget that allows any image.
    unlimited = request.attack.model_copy(update={"epsilon": 1.0, "norm": None})
    writer = DeltaWriter(folder, request.model_copy(update={"attack": unlimited}), clean)
    distances = []
    beyond = 0
    for block in clean.blocks:
        delta = read(clean.rows(block)).astype(np.int16) - clean.read(block)
        distances.append(threat.measure(delta).max())
        beyond += int(threat.exceeded_by(delta).sum())
        writer.write(0, block, {"delta": delta})
    found = {"beyond_budget": beyond, "largest_distance": float(max(distances))}
    writer.finish({"source_digest": "", "source_identities": [], **found}, whole=True)
