"""Training batches from the stores, with a bounded amount in memory however large the data is."""

import math
from collections.abc import Callable, Iterator, Sequence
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


def rank_and_processes() -> tuple[int, int]:
    """This process's number among those that torchrun has started, and how many they are."""
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


class Batch(NamedTuple):
    images: Tensor
    """(image, version, C, H, W) in 0..255. Version 0 is clean, and the others are attacked."""
    labels: Tensor
    origin: Tensor
    """(image, version): 0 for a clean image, and otherwise the number of the store that it came from."""

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(*(part[rows] for part in self))


class Block(NamedTuple):
    """The images that are read together."""

    clean: ImageStore
    number: int
    appended: AttackStore | None = None
    """If there is one, its images take the place of the clean ones."""

    @property
    def labels(self) -> np.ndarray:
        store = self.clean if self.appended is None else self.appended
        return store.labels[self.clean.rows(self.number)]


class Draws(NamedTuple):
    """The random choices for one block. Making them reads no image."""

    block: Block
    appended_copy: int
    crops: np.ndarray | None
    copies: list[int]
    """Of each stored attack."""
    origin: np.ndarray


def resampled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many rows as there are weights, each as often as its weight says, to within one."""
    count = len(weights)
    marks = (np.arange(count) + rng.random()) / count
    rows = np.searchsorted(np.cumsum(weights) / weights.sum(), marks, side="right")
    return rows.clip(max=count - 1)


class Feed:
    """Gives each image clean, and in one stored copy of every attack in `stored_attacks`.

    - With `pick`, an image comes in just one of the attacks, drawn with those weights. If they start with a
      weight for the clean image, it comes only once, clean or not.
    - A `paired` image is that one attack alone, with the channels of the crop that it was made from before
      its own, so that both are augmented alike.
    - The images of `appended` attacks, and of `further` stores, count as more clean ones.
    - A `balanced` epoch has as many images, and about as many of each class.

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
        paired: bool = False,
        appended: Sequence[AttackStore] = (),
        further: Sequence[ImageStore] = (),
        balanced: bool = False,
    ) -> None:
        self.shape = clean.task.shape
        self.device = device
        self.stored_attacks = stored_attacks
        self.copies = copies
        self.pick = None if pick is None else np.divide(pick, sum(pick))
        self.paired = paired
        self.balanced = balanced

        self.blocks = [Block(store, number) for store in (clean, *further) for number in store.blocks]
        self.blocks += [Block(clean, number, store) for store in appended for number in store.blocks]
        self.class_sizes = np.bincount(np.concatenate([block.labels for block in self.blocks]))
        images = int(self.class_sizes.sum())
        self.steps = math.ceil(images / batch_size)
        # Batches of equal size: a last one of a single image would upset batch norm.
        self.sizes = [images // self.steps + (step < images % self.steps) for step in range(self.steps)]
        self.window = max(WINDOW_BLOCKS, math.ceil(2 * batch_size / clean.block_size))

        self.rank, self.processes = rank_and_processes()
        self.resident: dict[tuple[int, int, int], Tensor] = {}
        """Decoded blocks that stay on the GPU, by store, copy and number."""
        self.room = 0.0
        self.side_stream = None
        if device.type == "cuda":
            self.room = RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
            self.side_stream = torch.cuda.Stream(device)

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.side_stream:
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def _cached(self, key: tuple[int, int, int], read: Callable[[], np.ndarray]) -> Tensor:
        if key in self.resident:
            return self.resident[key]
        array = read()
        tensor = self._send(array)
        if array.nbytes <= self.room:
            self.resident[key] = tensor
            self.room -= array.nbytes
        return tensor

    def _draw_origins(self, count: int, rng: np.random.Generator) -> np.ndarray:
        versions = len(self.stored_attacks) + (not self.paired)
        if self.pick is None:
            return np.tile(np.arange(versions), (count, 1))
        drawn = rng.choice(len(self.pick), count, p=self.pick)
        if len(self.pick) == versions:
            return drawn[:, None]
        return np.stack([np.zeros_like(drawn), 1 + drawn], 1)

    def _draw(self, block: Block, rng: np.random.Generator) -> Draws:
        def copy_of(store: AttackStore) -> int:
            return int(rng.integers(min(store.copies, self.copies or store.copies)))

        count = len(block.labels)
        stored_shape = block.clean.images.array.shape[1:]
        appended_copy = 0
        crops = None
        if block.appended is not None:
            appended_copy = copy_of(block.appended)
        elif stored_shape != self.shape:
            crops = draw_crops(rng, (count, *stored_shape), self.shape, shift=0, flip=False)
        copies = [copy_of(store) for store in self.stored_attacks]
        return Draws(block, appended_copy, crops, copies, self._draw_origins(count, rng))

    def _decode(self, draws: Draws) -> Tensor:
        block = draws.block
        read_clean = cache(partial(block.clean.read, block.number))

        def read_attacked(store: AttackStore, copy: int) -> np.ndarray:
            images = store.read(block.number, copy, read_clean())
            if self.paired:
                return np.concatenate([store.originals(block.number, copy, read_clean()), images], 1)
            return images

        def attacked(store: AttackStore, copy: int) -> Tensor:
            return self._cached((id(store), copy, block.number), partial(read_attacked, store, copy))

        def clean() -> Tensor:
            if block.appended is not None:
                return attacked(block.appended, draws.appended_copy)
            if draws.crops is not None:
                return self._send(crop_and_flip(read_clean(), draws.crops, self.shape))
            return self._cached((id(block.clean), 0, block.number), read_clean)

        versions = list(map(attacked, self.stored_attacks, draws.copies))
        if not self.paired:
            versions.insert(0, clean())
        images = torch.stack(versions, 1)
        if self.pick is None:
            return images
        rows = torch.arange(len(images), device=self.device)
        return images[rows[:, None], self._send(draws.origin)]

    def _room_for(self, draws: Draws) -> Tensor:
        """An empty tensor like the one that another process decodes."""
        stores = [store for store in (draws.block.appended, *self.stored_attacks) if store is not None]
        has_floats = any(store.delta.array.dtype.kind == "f" for store in stores)
        channels, height, width = self.shape
        shape = (*draws.origin.shape, channels * (1 + self.paired), height, width)
        return torch.empty(shape, dtype=torch.float32 if has_floats else torch.uint8, device=self.device)

    def _order(self, blocks: Sequence[Block], rng: np.random.Generator) -> np.ndarray:
        labels = np.concatenate([block.labels for block in blocks])
        order = rng.permutation(len(labels))
        if self.balanced:
            order = rng.permutation(order[resampled(1 / self.class_sizes[labels[order]], rng)])
        return order

    def _load_window(self, numbers: np.ndarray, rng: np.random.Generator) -> tuple[list[Batch], Tensor]:
        """In the reading thread: the blocks, of which only this process's are filled, and their shuffling."""
        blocks = [self.blocks[number] for number in numbers]
        loaded = []
        with torch.cuda.stream(self.side_stream):  # With None this does nothing.
            for place, block in enumerate(blocks):
                draws = self._draw(block, rng)
                if place % self.processes == self.rank:
                    images = self._decode(draws).contiguous()
                else:
                    images = self._room_for(draws)
                loaded.append(Batch(images, self._send(block.labels), self._send(draws.origin)))
            order = self._send(self._order(blocks, rng))
        if self.side_stream:
            self.side_stream.synchronize()  # Only the reading thread waits.
        return loaded, order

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
        windows = np.array_split(rng.permutation(len(self.blocks)), math.ceil(len(self.blocks) / self.window))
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
