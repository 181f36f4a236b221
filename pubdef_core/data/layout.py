"""Sizes that follow from an image's shape. Planning uses them too, so this imports nothing heavy."""

SMALL_IMAGE = 64 * 64
"""Up to this many pixels an image is augmented as CIFAR's are; above it, as ImageNet's are."""


def is_small(shape: tuple[int, ...]) -> bool:
    return shape[-2] * shape[-1] <= SMALL_IMAGE


def block_size(shape: tuple[int, ...]) -> int:
    """Images in a block: the unit of storage, of resuming and of randomness."""
    return 500 if is_small(shape) else 100


def stored_training_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """Large training images keep a margin to crop from: 256 for 224. Small ones are padded when cropped."""
    channels, height, width = shape
    return shape if is_small(shape) else (channels, height * 8 // 7, width * 8 // 7)
