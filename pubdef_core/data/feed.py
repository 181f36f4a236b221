"""Training batches from the stores, with a bounded amount in memory however large the data is."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pubdef_core.data.crops import crop_and_flip, draw_crops
from pubdef_core.data.stores import AttackStore, ImageStore

WINDOW_BLOCKS = 4
"""Blocks are read in a random order, and their images shuffled across this many, or across two batches."""
RESIDENT_SHARE = 0.25
"""Of a GPU's memory, the part that may keep decoded blocks from one epoch to the next."""


class Batch(NamedTuple):
    images: Tensor
    """(image, stream, C, H, W) in 0..255. Stream 0 is clean."""
    labels: Tensor
    origin: Tensor
    """(image, stream): 0 for a clean image, and otherwise the number of the store that it came from."""

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(*(part[rows] for part in self))


class Feed:
    """Each image comes clean and in one stored copy of every stream.

    With `pick`, it comes in just one stream, drawn with those weights. If they start with a weight for the
    clean image, it comes only once, clean or not. The images of `appended` stores count as further clean
    ones. A `paired` image is that one stream alone, with the channels of the crop that it was made from
    before its own, so that both are augmented alike.
    """

    def __init__(
        self,
        clean: ImageStore,
        batch_size: int,
        device: torch.device,
        *,
        streams: Sequence[AttackStore] = (),
        copies: int | None = None,
        pick: Sequence[float] | None = None,
        appended: Sequence[AttackStore] = (),
        paired: bool = False,
    ) -> None:
        self.paired = paired
        self.clean, self.device, self.streams, self.copies = clean, device, streams, copies
        self.pick = None if pick is None else np.divide(pick, sum(pick))
        self.units: list[tuple[AttackStore | None, int]] = [(None, block) for block in clean.blocks]
        self.units += [(store, block) for store in appended for block in store.blocks]
        images = len(clean) + sum(map(len, appended))
        self.steps = -(-images // batch_size)
        # Batches of equal size: a last one of a single image would upset batch norm.
        self.sizes = [images // self.steps + (step < images % self.steps) for step in range(self.steps)]
        self.window = max(WINDOW_BLOCKS, -(-2 * batch_size // clean.block_size))
        self.resident: dict[tuple[int, int, int], Tensor] = {}
        self.room = RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        self.side_stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.side_stream else tensor).to(self.device, non_blocking=True)

    def _keep(self, key: tuple[int, int, int], array: np.ndarray) -> Tensor:
        tensor = self._send(array)
        if array.nbytes <= self.room:
            self.resident[key], self.room = tensor, self.room - array.nbytes
        return tensor

    def _load_unit(self, appended: AttackStore | None, block: int, rng: np.random.Generator) -> Batch:
        stored: list[np.ndarray] = []

        def clean() -> np.ndarray:
            stored[:] = stored or [self.clean.read(block)]
            return stored[0]

        def attacked(store: AttackStore) -> Tensor:
            copy = int(rng.integers(min(store.copies, self.copies or store.copies)))
            if (key := (id(store), copy, block)) in self.resident:
                return self.resident[key]
            readers = [store.originals, store.read] if self.paired else [store.read]
            return self._keep(key, np.concatenate([read(block, copy, clean()) for read in readers], 1))

        shape = self.clean.task.shape
        if appended is not None:
            first = attacked(appended)
        elif self.clean.images.array.shape[1:] != shape:
            first = self._send(
                crop_and_flip(clean(), draw_crops(rng, clean().shape, shape, shift=0, flip=False), shape)
            )
        else:
            first = (
                self.resident[0, 0, block]
                if (0, 0, block) in self.resident
                else self._keep((0, 0, block), clean())
            )
        images = torch.stack(([] if self.paired else [first]) + [*map(attacked, self.streams)], 1)
        origin = np.tile(np.arange(images.shape[1]), (len(images), 1))
        if self.pick is not None:
            drawn = rng.choice(len(self.pick), len(images), p=self.pick)
            alone = len(self.pick) == images.shape[1]
            origin = drawn[:, None] if alone else np.stack([origin[:, 0], 1 + drawn], 1)
        sent = self._send(origin)
        if self.pick is not None:
            images = images[torch.arange(len(images), device=self.device)[:, None], sent]
        return Batch(images, self._send(self.clean.labels[self.clean.rows(block)][: len(images)]), sent)

    def _load_window(self, units: np.ndarray, rng: np.random.Generator) -> Batch:
        with torch.cuda.stream(self.side_stream):  # With None this does nothing.
            window = _join([self._load_unit(*self.units[unit], rng) for unit in units])
            window = window.take(self._send(rng.permutation(len(window.labels))))
        if self.side_stream:
            self.side_stream.synchronize()  # Only the reading thread waits.
        return window

    def epoch(self, seed: int) -> Iterator[Batch]:
        """Every image once. A thread reads the next window while this one is trained on."""
        rng = np.random.default_rng(seed)
        windows = np.array_split(rng.permutation(len(self.units)), -(-len(self.units) // self.window))
        # A new thread starts on GPU 0, whichever GPU its process has.
        enter = partial(torch.cuda.set_device, self.device) if self.side_stream else None
        with ThreadPoolExecutor(1, initializer=enter) as reader:
            reading = reader.submit(self._load_window, windows.pop(), rng)
            held: Batch | None = None
            for size in self.sizes:
                while held is None or len(held.labels) < size:
                    window = reading.result()
                    if self.side_stream:
                        for part in window:
                            part.record_stream(torch.cuda.current_stream(self.device))
                    held = window if held is None else _join([held, window])
                    if windows:
                        reading = reader.submit(self._load_window, windows.pop(), rng)
                yield held.take(slice(size))
                held = held.take(slice(size, None))


def _join(batches: Sequence[Batch]) -> Batch:
    return Batch(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
