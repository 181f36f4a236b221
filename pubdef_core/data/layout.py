"""The sizes of a store's blocks and files, which follow from the images' shape. It imports no torch."""

import math

SMALL_IMAGE = 64 * 64
"""Up to this many pixels an image is augmented as CIFAR's are; above it, as ImageNet's are."""
PACKED_FROM = 100
"""From this many blocks of large images on, a store of perturbations packs several blocks into each file."""
FEWEST_PACKS = 10
"""Each copy has at least this many packs, so that a store can still be cut into shards."""
LARGEST_PACK = 50
"""In blocks. On ImageNet that is some 260 MB."""
STORE_FILES = 25
"""About how many files and folders describe a store, and hold its coordinates."""
CHUNK_FOLDERS = 3
"""A chunk of pixels has this many folders to itself, unless it is packed."""


def is_small(shape: tuple[int, ...]) -> bool:
    return shape[-2] * shape[-1] <= SMALL_IMAGE


def block_size(shape: tuple[int, ...]) -> int:
    """Images in a block: the unit of storage, of resuming and of randomness."""
    return 500 if is_small(shape) else 100


def count_blocks(shape: tuple[int, ...], images: int) -> int:
    return math.ceil(images / block_size(shape))


def pack_size(shape: tuple[int, ...], images: int) -> int | None:
    """The blocks in each file of a store of perturbations. None means that each has a file of its own."""
    blocks = images // block_size(shape)
    if is_small(shape) or blocks < PACKED_FROM:
        return None
    return min(LARGEST_PACK, blocks // FEWEST_PACKS)


def files_per_unit(pack: int | None) -> int:
    """Count the files and folders of one pack of perturbations, or of one block. Most have four arrays."""
    if pack:
        return 4
    return 4 + CHUNK_FOLDERS


def stored_training_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """Add a margin to crop from, such as 256 for 224. Small images need none: they are padded instead."""
    if is_small(shape):
        return shape
    channels, height, width = shape
    return channels, height * 8 // 7, width * 8 // 7
