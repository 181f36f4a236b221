"""The one training loop. It owns the optimiser, precision, checkpoints and progress."""

import hashlib
import io
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pubdef_core import devices
from pubdef_core.data import augment
from pubdef_core.data.crops import padding
from pubdef_core.data.feed import Batch
from pubdef_core.data.layout import is_small
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.method import Method, TrainingState
from pubdef_core.defenses.optimiser import learning_rate, make_optimiser
from pubdef_core.devices import to_float
from pubdef_core.errors import PubDefError
from pubdef_core.files import replacing
from pubdef_core.models.inference import keep_gradients_channels_last
from pubdef_core.progress import say, track
from pubdef_core.provenance import derive_seed

FILE = "checkpoint.pt"
_CHECKSUM = 32


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    """torch does not verify its files, so a SHA-256 goes in front."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with replacing(folder / FILE) as draft, draft.open("wb") as file:
        file.write(hashlib.sha256(buffer.getbuffer()).digest())
        file.write(buffer.getbuffer())


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / FILE).exists():
        return None
    content = memoryview(file.read_bytes())
    if hashlib.sha256(content[_CHECKSUM:]).digest() != content[:_CHECKSUM]:
        raise PubDefError(
            f"{file} is cut short or corrupted. Delete it and run again to train from the start."
        )
    return dict(torch.load(io.BytesIO(content[_CHECKSUM:]), map_location="cpu", weights_only=True))


class Trainer:
    """Every random choice of an epoch derives from that epoch's seed, so resuming needs no generator's state.

    Under torchrun every process sees the whole batch, and takes its own rows of it.
    """

    def __init__(self, method: Method, device: torch.device) -> None:
        self.config, self.recipe, self.device = method.config, method.config.recipe, device
        self.method = method.to(device).to(memory_format=torch.channels_last)
        keep_gradients_channels_last(self.method, device)
        self.rank, self.processes = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        self.loss: nn.Module = self.method
        if self.processes > 1:
            self.loss = nn.parallel.DistributedDataParallel(
                self.method, broadcast_buffers=False, find_unused_parameters=True
            )
        self.images = ImageStore(self.config.images)
        self.feed = self.method.feed(self.images, device)
        self.optimiser = make_optimiser(self.method.model, self.recipe)
        self.dtype = devices.reduced_dtype(device, self.config.precision)
        self.pieces = int(os.environ.get(devices.PIECES_VARIABLE, 1))
        """Parts that a batch is cut into, doubled whenever one does not fit in memory."""

    def prepare(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The second stage of augmentation, with fresh choices for every image of every stream."""
        recipe, task, layout = self.recipe, self.images.task, batch.images.shape[:2]
        x = batch.images.flatten(0, 1)
        if recipe.augment and is_small(task.shape):
            shift = padding(task.shape) if recipe.shift is None else recipe.shift
            x = augment.shift_and_flip(x, generator, shift=shift, flip=self.config.flip)
        x = to_float(x)
        if recipe.augment and not is_small(task.shape):
            x = augment.resized_crop(x, generator, min_area=recipe.min_crop_area, flip=self.config.flip)
        if recipe.jitter:
            x = augment.colour_jitter(x, generator, recipe.jitter)
        labels = batch.labels.repeat_interleave(layout[1])[:, None]
        targets = x.new_zeros(len(x), len(task.classes)).scatter_(1, labels, 1.0)
        if recipe.cutmix:
            x, targets = augment.cutmix(x, targets, batch.origin.flatten(), generator)
        if smoothing := recipe.label_smoothing:
            targets = (1 - smoothing) * targets + smoothing / len(task.classes)
        return x.contiguous(memory_format=torch.channels_last).unflatten(0, layout), targets.unflatten(
            0, layout
        )

    def _accumulate(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        self.optimiser.zero_grad()
        total, share = x.new_zeros(()), self.processes / len(x)
        count = max(1, min(self.pieces, len(x) // self.processes))  # The same in every process.
        if len(x) <= self.rank:  # More processes than images: this one only joins in the averaging.
            x, targets, share = x[:1], targets[:1], 0.0
        else:
            x, targets = x[self.rank :: self.processes], targets[self.rank :: self.processes]
        pieces = list(zip(x.tensor_split(count), targets.tensor_split(count), strict=True))
        for number, (images, wanted) in enumerate(pieces, 1):
            waits = isinstance(self.loss, nn.parallel.DistributedDataParallel) and number < len(pieces)
            with self.loss.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with devices.autocast(self.device, self.dtype):
                    loss = self.loss(images, wanted, state) * (share * len(images))
                loss.backward()
            total += loss.detach()
        return total

    def step(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        while True:
            try:
                loss = self._accumulate(x, targets, state)
                break
            except (RuntimeError, MemoryError) as error:
                if not devices.is_out_of_memory(error):
                    raise
                if self.pieces >= len(x) // self.processes:
                    raise devices.too_large(error) from error
                if self.processes > 1:  # The others are waiting in a reduction that cannot be taken back.
                    os._exit(devices.SPLIT_AND_RESTART)
                self.pieces *= 2
        self.optimiser.step()
        return loss

    def epoch(self, epoch: int) -> float:
        """Train once through the data, and return the mean loss. Only that last read waits for the device."""
        seed = derive_seed(self.config.seed, self.config.name, epoch)
        torch.manual_seed(derive_seed(seed, "dropout", self.rank))
        shared = devices.generator(self.device, seed)
        own = devices.generator(self.device, derive_seed(seed, self.rank))
        for part in self.method.train().modules():
            if self.recipe.freeze_batch_norm and hasattr(part, "running_mean"):
                part.training = False
        steps, total = self.feed.steps, torch.zeros((), device=self.device)
        numbers = track(range(epoch * steps, (epoch + 1) * steps), f"{self.config.name}, epoch {epoch + 1}")
        for step, batch in zip(numbers, self.feed.epoch(seed), strict=True):
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate(self.recipe, step, steps)
            state = TrainingState((step + 1) / (steps * self.recipe.epochs), own, seed)
            total += self.step(*self.prepare(batch, shared), state)
        if self.processes > 1:
            dist.all_reduce(total)
        return float(total) / steps / self.processes

    def fit(self, folder: Path) -> list[dict[str, float]]:
        """Go on from the checkpoint in `folder`. Leave the best weights in the model; return the history."""
        state: dict[str, Any] = load_checkpoint(folder) or {"history": [], "best": None}
        if state["history"]:
            self.method.load_state_dict(state["method"])
            self.optimiser.load_state_dict(state["optimiser"])
        history, epochs, validation = state["history"], self.recipe.epochs, ImageStore(self.config.validation)
        for epoch in range(len(history), epochs):
            record = {"epoch": epoch + 1, "loss": self.epoch(epoch)}
            finite = all(tensor.isfinite().all() for tensor in self.method.model.state_dict().values())
            if not (finite and abs(record["loss"]) < float("inf")):
                raise PubDefError(
                    f"Training diverged in epoch {epoch + 1}: the loss is {record['loss']:g}. "
                    f"Lower 'learning_rate', which is {self.recipe.rate:g}, or raise 'warmup'."
                )
            if self.rank == 0:
                if (epochs - epoch - 1) % self.recipe.validate_every == 0:
                    record |= self.method.validate(validation, self.device)
                    if record["score"] >= max((past.get("score", 0) for past in history), default=0):
                        state["best"] = {
                            k: v.cpu().clone() for k, v in self.method.model.state_dict().items()
                        }
                history.append(record)
                save_checkpoint(
                    folder,
                    state | {"method": self.method.state_dict(), "optimiser": self.optimiser.state_dict()},
                )
                figures = ", ".join(f"{key} {value:.4g}" for key, value in list(record.items())[1:])
                say(f"{self.config.name}: epoch {epoch + 1} of {epochs}, {figures}")
        if self.rank == 0:
            self.method.model.load_state_dict(state["best"])
        return list(history)
