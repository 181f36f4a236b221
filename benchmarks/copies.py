"""How many of a data set's images count as copies, and how many planted copies are found.

python -m benchmarks.copies mnist.npz photos/ [--sheets FOLDER]

A folder's images take their labels from the folders that hold them.
"""

import argparse
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pubdef.inputs.data.copies import examine
from pubdef.inputs.data.dataset import Part
from pubdef.inputs.data.listing import image_files
from pubdef.inputs.data.pixels import decode
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec

PLANTED = 100
SHOWN = 40
TILE = 96


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def with_noise(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noisy = pixels + np.random.default_rng(0).normal(0, 2, pixels.shape)
    return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))


def halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "noise 2": with_noise,
    "JPEG 90": partial(as_jpeg, quality=90),
    "JPEG 75": partial(as_jpeg, quality=75),
    "JPEG 50": partial(as_jpeg, quality=50),
    "half size": halved,
}


def all_images(path: Path) -> Part:
    if path.is_dir():
        files = image_files(path, path)
        labels = np.unique([Path(file).parent.name for file in files], return_inverse=True)[1]
        return Part.of_files(path, files, labels)
    parts = read_dataset(DataSpec(npz=path)).parts.values()
    images: list[np.ndarray] = []
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            images += map(np.asarray, part.pictures(np.arange(len(part.labels)), Path(scratch)))
    pixels = np.stack(images)
    return Part.of_array(lambda: pixels, np.concatenate([part.labels for part in parts]))


def opened(part: Part, rows: np.ndarray) -> list[Image.Image]:
    return [decode(picture) for picture in part.pictures(rows, Path())]


def part_of(images: list[Image.Image]) -> Part:
    pixels = [np.atleast_3d(np.asarray(image)) for image in images]
    return Part(np.zeros(len(images), np.int64), lambda rows, _: (pixels[row] for row in rows))


def draw_pairs(part: Part, pairs: np.ndarray, file: Path) -> None:
    """Each merged image under the first of its set, to judge by eye."""
    sheet = Image.new("RGB", (10 * TILE, 2 * TILE * -(-len(pairs) // 10)))
    for number, pair in enumerate(pairs):
        row, column = divmod(number, 10)
        for below, image in enumerate(opened(part, pair)):
            sheet.paste(image.resize((TILE, TILE)), (column * TILE, (2 * row + below) * TILE))
    sheet.save(file)


def measure(path: Path, sheets: Path | None) -> None:
    part = all_images(path)
    _, firsts, groups = np.unique(examine([part]).groups, return_index=True, return_inverse=True)
    merged = np.setdiff1d(np.arange(len(groups)), firsts)
    pairs = np.stack([firsts[groups[merged]], merged], axis=1)
    print(f"{path.name}: {len(merged):,} of {len(groups):,} images are merged")
    for first, copy in pairs[:SHOWN] if part.files else ():
        print(f"  {(part.files or [])[first]} = {(part.files or [])[copy]}")
    if sheets and len(pairs):
        draw_pairs(part, pairs[:SHOWN], sheets / f"{path.stem}.png")

    originals = opened(part, np.random.default_rng(0).permutation(firsts)[:PLANTED])
    for name, edit in EDITS.items():
        copies = [edit(image) for image in originals]
        before, after = np.split(examine([part_of(originals), part_of(copies)]).groups, 2)
        print(f"  {name}: {np.mean(before == after):.0%} of planted copies are found")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="NumPy archives, or folders of images")
    parser.add_argument("--sheets", type=Path, help="a folder for pictures of the merged pairs")
    arguments = parser.parse_args()
    for path in arguments.data:
        measure(path, arguments.sheets)


if __name__ == "__main__":
    main()
