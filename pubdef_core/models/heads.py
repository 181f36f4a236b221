"""A backbone with a new linear head for the task's classes."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.models.convention import eval_mode, pick

HEAD = "head"
"""The option of a model config that holds `Headed`'s arguments."""
FOLDS = 5


def _pooled(features: Tensor) -> Tensor:
    """A feature map's mean, or a transformer's first token beside its mean token."""
    if features.ndim == 3:
        return torch.cat([features[:, 0], features.mean(1)], 1)
    return features.mean((2, 3)) if features.ndim == 4 else features


class Headed(nn.Module):
    """`replaces` names the backbone's own head. With `folds`, it keeps a head that never saw each fold."""

    fold_heads: Tensor | None

    def __init__(
        self, backbone: nn.Module, *, replaces: str | None, features: int, classes: int, folds: bool = False
    ) -> None:
        super().__init__()
        if replaces:
            backbone.set_submodule(replaces, nn.Identity())
        self.backbone, self.head = backbone, nn.Linear(features, classes)
        self.register_buffer("fold_heads", torch.zeros(FOLDS, classes, features + 1) if folds else None)

    def features(self, x: Tensor) -> Tensor:
        return _pooled(pick(self.backbone(x), x.shape[0]))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    @torch.no_grad()
    def use(self, head: Tensor) -> None:
        """`head` is the weights with the bias as their last column."""
        self.head.weight.copy_(head[:, :-1])
        self.head.bias.copy_(head[:, -1])


@torch.no_grad()
def head_options(backbone: nn.Module, x: Tensor, classes: int) -> dict[str, Any]:
    """Find by trial the dense layer whose output is the backbone's, if there is one."""
    names: dict[nn.Module, str] = {
        layer: name for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)
    }
    last: list[Any] = []

    def listen(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        last[:] = names[layer], inputs[0].shape[-1], output

    hooks = [layer.register_forward_hook(listen) for layer in names]
    answer = pick(eval_mode(backbone)(x.clone()), len(x))
    for hook in hooks:
        hook.remove()
    if last and answer.ndim == 2 and torch.equal(last[2], answer):
        return {"replaces": last[0], "features": last[1], "classes": classes}
    return {"replaces": None, "features": _pooled(answer).shape[1], "classes": classes}


def folds_of(images: np.ndarray) -> np.ndarray:
    """By content, so that an image has one fold in any order or subset, and shares it with its duplicates."""
    return np.array([zlib.crc32(np.ascontiguousarray(image).data) % FOLDS for image in images])


def by_fold(models: Sequence[nn.Module], images: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of rows of the clean `images`. During each, the models' heads are ones that never saw it."""
    parts = [part for model in models for part in model.modules() if isinstance(part, Headed)]
    folded = [(part, part.fold_heads) for part in parts if part.fold_heads is not None]
    folds = folds_of(images) if folded else np.zeros(len(images), int)
    for fold in np.unique(folds):
        for part, heads in folded:
            part.use(heads[fold])
        yield np.flatnonzero(folds == fold)
