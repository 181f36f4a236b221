"""Training batches from the stores, with a bounded amount in memory however large the data is."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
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


class Draws(NamedTuple):
    """The random choices for one block. Making them reads no image."""

    appended: AttackStore | None
    block: int
    appended_copy: int
    crops: np.ndarray | None
    copies: list[int]
    """Of each stream."""
    origin: np.ndarray


class Feed:
    """Each image comes clean and in one stored copy of every stream.

    With `pick`, it comes in just one stream, drawn with those weights. If they start with a weight for the
    clean image, it comes only once, clean or not. The images of `appended` stores count as further clean
    ones. A `paired` image is that one stream alone, with the channels of the crop that it was made from
    before its own, so that both are augmented alike.

    Under torchrun each process decodes only its share of the blocks, and sends them to the others. All then
    have the batches that one process would have.
    """

    def __init__(
        self,
        clean: ImageStore,
        batch_size: int,
        device: torch.device,
        *,
        stored_attacks: Sequence[AttackStore] = (),
        copies: int | None = None,
        pick: Sequence[float] | None = None,
        appended: Sequence[AttackStore] = (),
        paired: bool = False,
    ) -> None:
        self.paired = paired
        self.clean, self.device, self.stored_attacks, self.copies = clean, device, stored_attacks, copies
        self.pick = None if pick is None else np.divide(pick, sum(pick))
        self.units: list[tuple[AttackStore | None, int]] = [(None, block) for block in clean.blocks]
        self.units += [(store, block) for store in appended for block in store.blocks]
        images = len(clean) + sum(map(len, appended))
        self.steps = -(-images // batch_size)
        # Batches of equal size: a last one of a single image would upset batch norm.
        self.sizes = [images // self.steps + (step < images % self.steps) for step in range(self.steps)]
        self.window = max(WINDOW_BLOCKS, -(-2 * batch_size // clean.block_size))
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.processes = dist.get_world_size() if dist.is_initialized() else 1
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

    def _draw(self, appended: AttackStore | None, block: int, rng: np.random.Generator) -> Draws:
        def copy_of(store: AttackStore) -> int:
            return int(rng.integers(min(store.copies, self.copies or store.copies)))

        rows = self.clean.rows(block)
        count = rows.stop - rows.start
        stored = self.clean.images.array.shape[1:]
        appended_copy = 0
        crops = None
        if appended is not None:
            count = min(count, len(appended) - rows.start)
            appended_copy = copy_of(appended)
        elif stored != self.clean.task.shape:
            crops = draw_crops(rng, (count, *stored), self.clean.task.shape, shift=0, flip=False)
        copies = [copy_of(store) for store in self.stored_attacks]

        width = len(self.stored_attacks) + (not self.paired)
        origin = np.tile(np.arange(width), (count, 1))
        if self.pick is not None:
            drawn = rng.choice(len(self.pick), count, p=self.pick)
            alone = len(self.pick) == width
            origin = drawn[:, None] if alone else np.stack([origin[:, 0], 1 + drawn], 1)
        return Draws(appended, block, appended_copy, crops, copies, origin)

    def _decode(self, draws: Draws) -> Tensor:
        block = draws.block
        clean = cache(partial(self.clean.read, block))

        def attacked(store: AttackStore, copy: int) -> Tensor:
            if (key := (id(store), copy, block)) in self.resident:
                return self.resident[key]
            readers = [store.originals, store.read] if self.paired else [store.read]
            return self._keep(key, np.concatenate([read(block, copy, clean()) for read in readers], 1))

        if draws.appended is not None:
            first = attacked(draws.appended, draws.appended_copy)
        elif draws.crops is not None:
            first = self._send(crop_and_flip(clean(), draws.crops, self.clean.task.shape))
        elif (0, 0, block) in self.resident:
            first = self.resident[0, 0, block]
        else:
            first = self._keep((0, 0, block), clean())
        images = torch.stack(
            ([] if self.paired else [first]) + [*map(attacked, self.stored_attacks, draws.copies)], 1
        )
        if self.pick is None:
            return images
        return images[torch.arange(len(images), device=self.device)[:, None], self._send(draws.origin)]

    def _room_for(self, draws: Draws) -> Tensor:
        """An empty tensor like the one that another process decodes."""
        stores = [store for store in (draws.appended, *self.stored_attacks) if store is not None]
        has_floats = any(store.delta.array.dtype.kind == "f" for store in stores)
        channels, height, width = self.clean.task.shape
        shape = (*draws.origin.shape, channels * (1 + self.paired), height, width)
        return torch.empty(shape, dtype=torch.float32 if has_floats else torch.uint8, device=self.device)

    def _load_window(self, units: np.ndarray, rng: np.random.Generator) -> tuple[list[Batch], Tensor]:
        """In the reading thread: the blocks, of which only this process's are filled, and their shuffling."""
        blocks = []
        with torch.cuda.stream(self.side_stream):  # With None this does nothing.
            for number, unit in enumerate(units):
                appended, block = self.units[unit]
                draws = self._draw(appended, block, rng)
                is_own = number % self.processes == self.rank
                images = self._decode(draws).contiguous() if is_own else self._room_for(draws)
                labels = self.clean.labels[self.clean.rows(draws.block)][: len(images)]
                blocks.append(Batch(images, self._send(labels), self._send(draws.origin)))
            order = self._send(rng.permutation(sum(len(block.labels) for block in blocks)))
        if self.side_stream:
            self.side_stream.synchronize()  # Only the reading thread waits.
        return blocks, order

    def _completed(self, blocks: Sequence[Batch], order: Tensor) -> Batch:
        """In the training thread, since all processes must send blocks and gradients in the same order."""
        if self.side_stream:
            for tensor in chain(*blocks, [order]):
                tensor.record_stream(torch.cuda.current_stream(self.device))
        if self.processes > 1:
            for number, block in enumerate(blocks):
                dist.broadcast(block.images, number % self.processes)
        return _join(blocks).take(order)

    def epoch(self, seed: int) -> Iterator[Batch]:
        """Every image once. A thread reads the next window while this one is trained on."""
        rng = np.random.default_rng(seed)
        windows = np.array_split(rng.permutation(len(self.units)), -(-len(self.units) // self.window))
        # A new thread starts on GPU 0, whichever GPU its process has.
        enter = partial(torch.cuda.set_device, self.device) if self.side_stream else None
        with ThreadPoolExecutor(1, initializer=enter) as reader:
            decoding = reader.submit(self._load_window, windows.pop(), rng)
            held: Batch | None = None
            for size in self.sizes:
                while held is None or len(held.labels) < size:
                    window = self._completed(*decoding.result())
                    held = window if held is None else _join([held, window])
                    if windows:
                        decoding = reader.submit(self._load_window, windows.pop(), rng)
                yield held.take(slice(size))
                held = held.take(slice(size, None))


def _join(batches: Sequence[Batch]) -> Batch:
    return Batch(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
