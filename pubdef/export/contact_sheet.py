"""Draws a store's first images as one picture."""

import math

import numpy as np
from PIL import Image, ImageDraw

from pubdef_core.data.stores import AttackStore, ImageStore

COLUMNS = 8
ROWS = 3
# In pixels: an image's longer side, the space between images, and the height of a caption.
TILE = 128
GAP = 6
CAPTION = 14


def to_picture(pixels: np.ndarray) -> Image.Image:
    """Make a picture of (channel, y, x) pixels on the scale 0..255."""
    if pixels.dtype.kind == "f":
        pixels = np.clip(np.rint(pixels), 0, 255).astype(np.uint8)
    if len(pixels) == 1:
        return Image.fromarray(pixels[0])
    return Image.fromarray(pixels.transpose(1, 2, 0))


def _stretched(delta: np.ndarray) -> np.ndarray:
    """Make perturbations visible: grey is no change, and each image's largest change is black or white."""
    delta = delta.astype(np.float32)
    return 127.5 + 127.5 * delta / np.abs(delta).max((1, 2, 3), keepdims=True).clip(min=1e-6)


def contact_sheet(store: ImageStore | AttackStore) -> Image.Image:
    """Show each image under its class. An attack shows the clean image, the attacked one and the change."""
    count = min(len(store), COLUMNS * ROWS)
    if isinstance(store, AttackStore):
        views = [
            store.originals(0)[:count],
            store.read(0)[:count],
            _stretched(store.delta.read(0, 0)[0, :count]),
        ]
        classes = store.clean.task.classes
    else:
        views = [store.read(0)[:count]]
        classes = store.task.classes

    height, width = views[0].shape[-2:]
    tile_width = max(1, TILE * width // max(height, width))
    tile_height = max(1, TILE * height // max(height, width))
    cell_width = TILE + GAP
    cell_height = CAPTION + len(views) * (tile_height + 1) + GAP
    sheet_size = (GAP + min(count, COLUMNS) * cell_width, math.ceil(count / COLUMNS) * cell_height)
    sheet = Image.new("RGB", sheet_size, "white")
    resampling = Image.Resampling.NEAREST if tile_width >= width else Image.Resampling.BOX
    for number in range(count):
        row, column = divmod(number, COLUMNS)
        left = GAP + column * cell_width
        top = row * cell_height
        caption = " ".join(classes[store.labels[number]].split())[:20]
        ImageDraw.Draw(sheet).text((left, top + 1), caption, fill="black")
        for level, view in enumerate(views):
            tile = to_picture(view[number]).resize((tile_width, tile_height), resampling)
            sheet.paste(tile, (left, top + CAPTION + level * (tile_height + 1)))
    return sheet
