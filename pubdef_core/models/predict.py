"""Class predictions in float32, as a deployed model would make them."""

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.data.tensors import to_float
from pubdef_core.errors import PubDefError
from pubdef_core.models.committee import Committee
from pubdef_core.models.frozen import Frozen


class Predictor:
    """For a model with no randomness."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self.device = example.device
        self.combine = model.combine if isinstance(model, Committee) else None
        members = model.members if isinstance(model, Committee) else [model]
        self.members = [Frozen(member, example, torch.float32) for member in members]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From grey levels to (row, image) classes. An ensemble has a row for each member, then its own."""
        x = to_float(images, self.device)
        # cuDNN's default of TF32 would round the 8-bit perturbations' effects differently from the CPU.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits = torch.stack([member.logits(x) for member in self.members])
        if logits.isnan().any():
            raise PubDefError(
                "The model gives NaN logits, so it cannot be scored. Check its weights and its 'std'."
            )
        rows = torch.cat([logits, self.combine(logits)[None]]) if self.combine else logits
        return rows.argmax(-1).int().cpu().numpy()

    def accuracy(self, store: ImageStore | AttackStore, limit: int) -> float:
        """In percent, on the first `limit` images."""
        predicted: list[np.ndarray] = []
        for block in store.blocks:
            if (left := limit - sum(map(len, predicted))) > 0:
                predicted.append(self(store.read(block)[:left])[-1])
        return float(100 * np.mean(np.concatenate(predicted) == store.labels[:limit]))


def example_from(store: ImageStore, device: torch.device, count: int = 1) -> Tensor:
    """The first images of a store at the task's size, to trace and check a model on."""
    _, height, width = store.task.shape
    return to_float(store.read(0)[:count, :, :height, :width].copy(), device)
