"""A backbone with a new linear head for the task's classes."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
    if features.ndim == 4:
        return features.mean((2, 3))
    return features


class Headed(nn.Module):
    """A backbone under a new linear head. `replaces` names the backbone's own head, which is removed.

    With `folds`, it also keeps a head for each fold of the images, which was fitted without that fold.
    """

    fold_heads: Tensor | None

    def __init__(
        self, backbone: nn.Module, *, replaces: str | None, features: int, classes: int, folds: bool = False
    ) -> None:
        super().__init__()
        if replaces:
            backbone.set_submodule(replaces, nn.Identity())
        self.backbone = backbone
        self.head = nn.Linear(features, classes)
        self.register_buffer("fold_heads", torch.zeros(FOLDS, classes, features + 1) if folds else None)

    def features(self, x: Tensor) -> Tensor:
        return _pooled(pick(self.backbone(x), x.shape[0]))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    @torch.no_grad()
    def use(self, head: Tensor) -> None:
        """Load a head, given as its weights with the bias as their last column."""
        self.head.weight.copy_(head[:, :-1])
        self.head.bias.copy_(head[:, -1])


class _DenseCall(NamedTuple):
    name: str
    features: int
    output: Tensor


@torch.no_grad()
def head_options(backbone: nn.Module, x: Tensor, classes: int) -> dict[str, Any]:
    """Find `Headed`'s arguments by trial. The head to replace is the dense layer that gives the answer."""
    names: dict[nn.Module, str] = {
        layer: name for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)
    }
    last: _DenseCall | None = None

    def record(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        nonlocal last
        last = _DenseCall(names[layer], inputs[0].shape[-1], output)

    hooks = [layer.register_forward_hook(record) for layer in names]
    answer = pick(eval_mode(backbone)(x.clone()), len(x))
    for hook in hooks:
        hook.remove()
    if last and answer.ndim == 2 and torch.equal(last.output, answer):
        return {"replaces": last.name, "features": last.features, "classes": classes}
    return {"replaces": None, "features": _pooled(answer).shape[1], "classes": classes}


def folds_of(images: np.ndarray) -> np.ndarray:
    """Assign each image a fold by its content, so that order, subsets and duplicates do not change it."""
    return np.array([zlib.crc32(np.ascontiguousarray(image).data) % FOLDS for image in images])


def by_fold(models: Sequence[nn.Module], images: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows of each fold of the clean `images`, with heads loaded that never saw that fold."""
    parts = [part for model in models for part in model.modules() if isinstance(part, Headed)]
    folded = [(part, part.fold_heads) for part in parts if part.fold_heads is not None]
    folds = np.zeros(len(images), int)
    if folded:
        folds = folds_of(images)
    for fold in np.unique(folds):
        for part, heads in folded:
            part.use(heads[fold])
        yield np.flatnonzero(folds == fold)
