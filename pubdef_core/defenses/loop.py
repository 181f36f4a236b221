"""The one training loop. It owns the optimiser, precision, checkpoints and progress."""

import hashlib
import io
import math
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pubdef_core import devices
from pubdef_core.data import augment
from pubdef_core.data.crops import padding
from pubdef_core.data.feed import Batch, rank_and_processes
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
    file = folder / FILE
    if not file.exists():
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
        self.config = method.config
        self.recipe = method.config.recipe
        self.device = device
        self.method = method.to(device).to(memory_format=torch.channels_last)
        keep_gradients_channels_last(self.method, device)
        self.rank, self.processes = rank_and_processes()
        self.loss: nn.Module = self.method
        if self.processes > 1:
            self.loss = DistributedDataParallel(
                self.method, broadcast_buffers=False, find_unused_parameters=True
            )
        self.images = ImageStore(self.config.images)
        self.feed = self.method.feed(self.images, device)
        self.optimiser = make_optimiser(self.method.model, self.recipe)
        self.dtype = devices.reduced_dtype(device, self.config.precision)
        self.pieces = int(os.environ.get(devices.PIECES_VARIABLE, 1))
        """Parts that a batch is cut into, doubled whenever one does not fit in memory."""

    def _cropped(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """From grey levels to [0, 1] floats, with a random crop and flip if the recipe augments."""
        recipe = self.recipe
        shape = self.images.task.shape
        flip = self.config.flip
        if not recipe.augment:
            return to_float(x)
        if not is_small(shape):
            return augment.resized_crop(to_float(x), generator, min_area=recipe.min_crop_area, flip=flip)
        shift = padding(shape) if recipe.shift is None else recipe.shift
        return to_float(augment.shift_and_flip(x, generator, shift=shift, flip=flip))

    def prepare(self, batch: Batch, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Augment each version of each image with choices of its own. Return them and their targets."""
        recipe = self.recipe
        classes = len(self.images.task.classes)
        images, versions = batch.images.shape[:2]
        x = self._cropped(batch.images.flatten(0, 1), generator)
        if recipe.jitter:
            x = augment.colour_jitter(x, generator, recipe.jitter)
        labels = batch.labels.repeat_interleave(versions)[:, None]
        targets = x.new_zeros(len(x), classes).scatter_(1, labels, 1.0)
        if recipe.cutmix:
            x, targets = augment.cutmix(x, targets, batch.origin.flatten(), generator)
        if recipe.label_smoothing:
            targets = (1 - recipe.label_smoothing) * targets + recipe.label_smoothing / classes
        x = x.contiguous(memory_format=torch.channels_last)
        return x.unflatten(0, (images, versions)), targets.unflatten(0, (images, versions))

    def _averaging(self, is_last: bool) -> AbstractContextManager[object]:
        """Processes average their gradients only after a batch's last piece."""
        if isinstance(self.loss, DistributedDataParallel) and not is_last:
            return self.loss.no_sync()
        return nullcontext()

    def _accumulate(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        """Sum the gradients of this process's rows, a piece at a time. Return their part of the loss."""
        self.optimiser.zero_grad()
        weight = self.processes / len(x)
        count = max(1, min(self.pieces, len(x) // self.processes))  # The same in every process.
        rows = slice(self.rank, None, self.processes)
        if len(x) <= self.rank:  # More processes than images: this one only joins in the averaging.
            rows = slice(1)
            weight = 0.0
        total = x.new_zeros(())
        pieces = zip(x[rows].tensor_split(count), targets[rows].tensor_split(count), strict=True)
        for number, (images, wanted) in enumerate(pieces, 1):
            with self._averaging(number == count):
                with devices.autocast(self.device, self.dtype):
                    loss = self.loss(images, wanted, state) * (weight * len(images))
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
        steps = self.feed.steps
        total = torch.zeros((), device=self.device)
        numbers = track(range(epoch * steps, (epoch + 1) * steps), f"{self.config.name}, epoch {epoch + 1}")
        for step, batch in zip(numbers, self.feed.epoch(seed), strict=True):
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate(self.recipe, step, steps)
            state = TrainingState((step + 1) / (steps * self.recipe.epochs), own, seed)
            x, targets = self.prepare(batch, shared)
            total += self.step(x, targets, state)
        if self.processes > 1:
            dist.all_reduce(total)
        return float(total) / steps / self.processes

    def _require_finite(self, loss: float, epoch: int) -> None:
        weights = self.method.model.state_dict().values()
        if not (math.isfinite(loss) and all(tensor.isfinite().all() for tensor in weights)):
            raise PubDefError(
                f"Training diverged in epoch {epoch}: the loss is {loss:g}. "
                f"Lower 'learning_rate', which is {self.recipe.rate:g}, or raise 'warmup'."
            )

    def fit(self, folder: Path) -> list[dict[str, float]]:
        """Go on from the checkpoint in `folder`. Leave the best weights in the model; return the history."""
        model = self.method.model
        epochs = self.recipe.epochs
        validation = ImageStore(self.config.validation)
        history = []
        best = None
        checkpoint = load_checkpoint(folder)
        if checkpoint:
            history = checkpoint["history"]
            best = checkpoint["best"]
            self.method.load_state_dict(checkpoint["method"])
            self.optimiser.load_state_dict(checkpoint["optimiser"])

        for epoch in range(len(history) + 1, epochs + 1):
            figures = {"loss": self.epoch(epoch - 1)}
            self._require_finite(figures["loss"], epoch)
            if self.rank != 0:
                continue
            if (epochs - epoch) % self.recipe.validate_every == 0:
                figures |= self.method.validate(validation, self.device)
                if all(figures["score"] >= past.get("score", 0) for past in history):
                    best = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
            history.append({"epoch": epoch, **figures})
            states = {"method": self.method.state_dict(), "optimiser": self.optimiser.state_dict()}
            save_checkpoint(folder, {"history": history, "best": best, **states})
            listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            say(f"{self.config.name}: epoch {epoch} of {epochs}, {listed}")

        if best is not None and self.rank == 0:
            model.load_state_dict(best)
        return history
