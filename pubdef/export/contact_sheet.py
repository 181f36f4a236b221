"""A store's first images, as one picture."""

import numpy as np
from PIL import Image, ImageDraw

from pubdef_core.data.stores import AttackStore, ImageStore

COLUMNS, ROWS = 8, 3
TILE, GAP, CAPTION = 128, 6, 14


def to_picture(pixels: np.ndarray) -> Image.Image:
    """From (channel, y, x) on the scale 0..255."""
    grid = np.clip(np.rint(pixels), 0, 255).astype(np.uint8) if pixels.dtype.kind == "f" else pixels
    return Image.fromarray(grid[0] if len(grid) == 1 else grid.transpose(1, 2, 0))


def _stretched(delta: np.ndarray) -> np.ndarray:
    """Grey is no change, and each image's largest change is black or white."""
    delta = delta.astype(np.float32)
    return 127.5 + 127.5 * delta / np.abs(delta).max((1, 2, 3), keepdims=True).clip(min=1e-6)


def contact_sheet(store: ImageStore | AttackStore) -> Image.Image:
    """Each image under its class. For an attack: the clean image, the attacked one and their difference."""
    count = min(len(store), COLUMNS * ROWS)
    if isinstance(store, AttackStore):
        views = [
            store.originals(0)[:count],
            store.read(0)[:count],
            _stretched(store.delta.read(0, 0)[0, :count]),
        ]
        classes = store.clean.task.classes
    else:
        views, classes = [store.read(0)[:count]], store.task.classes
    height, width = views[0].shape[-2:]
    size = (max(1, TILE * width // max(height, width)), max(1, TILE * height // max(height, width)))
    across, down = TILE + GAP, CAPTION + len(views) * (size[1] + 1) + GAP
    sheet = Image.new("RGB", (GAP + min(count, COLUMNS) * across, -(-count // COLUMNS) * down), "white")
    resampling = Image.Resampling.NEAREST if size[0] >= width else Image.Resampling.BOX
    for number in range(count):
        left, top = GAP + number % COLUMNS * across, number // COLUMNS * down
        caption = " ".join(classes[store.labels[number]].split())[:20]
        ImageDraw.Draw(sheet).text((left, top + 1), caption, fill="black")
        for level, view in enumerate(views):
            tile = to_picture(view[number]).resize(size, resampling)
            sheet.paste(tile, (left, top + CAPTION + level * (size[1] + 1)))
    return sheet
