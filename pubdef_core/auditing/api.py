"""`pubdef_core.audit`: the audit of `pubdef audit`, on a model and tensors of your own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pubdef_core import devices
from pubdef_core.attacks.api import check_images
from pubdef_core.auditing.backbones import choose
from pubdef_core.auditing.in_memory import InMemory
from pubdef_core.auditing.recipe import DEPLOYED, audit_study
from pubdef_core.data.dataset import Part
from pubdef_core.data.splits import select_splits
from pubdef_core.errors import PubDefError
from pubdef_core.models import ancestry
from pubdef_core.models.frozen import Frozen
from pubdef_core.plan.plan import Plan
from pubdef_core.report.console import in_words
from pubdef_core.report.verdict import verdict
from pubdef_core.study.data import DataSpec, Outline, Task
from pubdef_core.study.messages import validate
from pubdef_core.study.schema import Study

IN_MEMORY = {"npz": "images"}


@dataclass(frozen=True, repr=False)
class Audit:
    clean: float
    worst: float
    """Accuracies in percent. `worst` is NaN if no attack was a transfer attack."""
    grid: pd.DataFrame
    warnings: list[str]
    verdict: dict[str, Any]
    """What `tables/verdict.json` holds."""

    @property
    def trusted(self) -> bool:
        """False where the audit is too weak for `worst` to mean anything."""
        return bool(self.verdict["trusted"])

    def __repr__(self) -> str:
        return in_words(self.verdict)


def _task(model: Callable[[Tensor], Any], example: Tensor, labels: np.ndarray) -> Task:
    """A module with a thousand outputs is taken to have ImageNet's classes."""
    outputs = (
        Frozen(model, example, torch.float32, rewrite=False).classes if isinstance(model, nn.Module) else 0
    )
    if labels.min() < 0 or labels.max() >= (outputs or 100_000):
        raise PubDefError("labels must be indices of the model's outputs, from 0.")
    classes = range(outputs if outputs == 1000 else max(2, int(labels.max()) + 1))
    _, channels, height, width = example.shape
    indices = list(classes) if outputs == 1000 else None
    return Task(classes=list(map(str, classes)), shape=(channels, height, width), imagenet_indices=indices)


def audit(
    model: Callable[[Tensor], Any],
    images: Tensor,
    labels: Tensor,
    epsilon: float = 8 / 255,
    sources: Mapping[str, nn.Module] | None = None,
    seed: int = 0,
    *,
    backbone: str | None = None,
) -> Audit:
    """How `model` fares against transfer attacks on `images`, which are rounded to 8 bits.

    `model` is any callable from [0, 1] NCHW floats to logits, probabilities or labels. `sources` are the
    attacker's models for the same classes; by default they are public backbones, which are downloaded.
    `backbone` names the one that `model` was fine-tuned from, or is "none" if it was trained from scratch.
    """
    check_images(images, labels := torch.as_tensor(labels))
    if not len(images):
        raise PubDefError("There are no images to audit on.")
    if wrong := [name for name, source in (sources or {}).items() if not isinstance(source, nn.Module)]:
        raise PubDefError(f"The source '{wrong[0]}' must be an nn.Module, since attacks need its gradient.")
    is_module, y = isinstance(model, nn.Module), labels.long().cpu().numpy()
    device = torch.device("cuda") if is_module and torch.cuda.is_available() else images.device
    order = select_splits({"test": Part(y, lambda *_: iter(()))}, validate(DataSpec, IN_MEMORY))["test"].index
    pixels = (images.detach().float().clamp(0, 1) * 255).round().byte().cpu().numpy()[order]

    # The caller may be inside no_grad, inference_mode or autocast, and none of them suits an attack.
    with torch.inference_mode(False), torch.enable_grad(), devices.autocast(device, torch.float32):
        example = torch.from_numpy(pixels[:1]).to(device) / 255
        task, scratch = _task(model, example, y), backbone == "none"
        weights, size = {}, None
        if isinstance(model, nn.Module) and not scratch:
            weights, size = ancestry.of_module(model), ancestry.input_size(model, example)
        hint = None if scratch else backbone
        choice = choose(
            task, {} if sources else weights, input_size=size, backbone=hint, defaults=not sources
        )
        choice.others |= {name: {"factory": "caller:model"} for name in sources or {}}
        if not (choice.ancestor or choice.others):
            raise PubDefError(
                f"No public backbone could be fetched, so give `sources`. {' '.join(choice.notes)}"
            )
        keys = audit_study(choice, {"factory": "caller:model"}, trains=False, scratch=scratch)
        study = validate(
            Study, keys | {"data": IN_MEMORY, "epsilon": epsilon, "seed": seed, "white_box": is_module}
        )
        sizes: Any = {"test": len(y), "train": 0, "validation": 0, "public": 0}
        plan = Plan(study, Outline(classes=len(task.classes), shape=task.shape, sizes=sizes, signature=""))
        given = {Path("models", name): source for name, source in (sources or {}).items()}
        results = InMemory(
            plan, task, given | {Path("defenses", DEPLOYED): model}, pixels, y[order], device
        ).run()
    row, found = results.tables["summary"].iloc[0], verdict(results)
    return Audit(float(row["clean"]), float(row["worst"]), results.tables["grid"], found["warnings"], found)
