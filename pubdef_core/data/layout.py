"""Sizes that follow from an image's shape. Planning uses them too, so this imports nothing heavy."""

SMALL_IMAGE = 64 * 64
"""Up to this many pixels an image is augmented as CIFAR's are; above it, as ImageNet's are."""
PACKED_FROM = 100
"""Blocks of large images, from which a store of perturbations has several in each file."""
FEWEST_PACKS = 10
"""For each copy, so that a store can still be cut into shards."""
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
    return -(-images // block_size(shape))


def pack_size(shape: tuple[int, ...], images: int) -> int | None:
    """The blocks in each file of a store of perturbations. None means that each has a file of its own."""
    blocks = images // block_size(shape)
    if is_small(shape) or blocks < PACKED_FROM:
        return None
    return min(LARGEST_PACK, blocks // FEWEST_PACKS)


def files_per_unit(pack: int | None) -> int:
    """The files and folders of one pack of perturbations, or of one block. Most stores have four arrays."""
    return 4 if pack else 4 + CHUNK_FOLDERS


def stored_training_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """Large training images keep a margin to crop from: 256 for 224. Small ones are padded when cropped."""
    channels, height, width = shape
    return shape if is_small(shape) else (channels, height * 8 // 7, width * 8 // 7)
