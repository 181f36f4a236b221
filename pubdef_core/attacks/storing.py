"""Attacks a whole store of images in one call, so that a defense can train on the result."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pubdef_core.attacks.api import DEFAULT_STEPS
from pubdef_core.attacks.attacker import Attacker
from pubdef_core.attacks.fast_copies import PROBE_IMAGES
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec, check_budget
from pubdef_core.attacks.writer import DeltaWriter
from pubdef_core.data.chunks import remove_store
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.errors import PubDefError
from pubdef_core.models.predict import example_from
from pubdef_core.threats import ThreatModel
from pubdef_core.validation import validate


def store_attack(
    path: str | PathLike[str],
    model: nn.Module,
    clean: ImageStore,
    method: str,
    threat: ThreatModel,
    seed: int = 0,
    **options: Any,
) -> AttackStore:
    """Attack every image of `clean` on `model`, and write a store in place of any earlier one at `path`.

    `options` are keys of `AttackSpec`, such as `steps`. The attack runs on the model's device.
    """
    path = Path(path)
    spec = validate(AttackSpec, {"method": method, **options})
    if spec.of or spec.function:
        raise PubDefError(f"store_attack runs one built-in attack, and '{spec.name}' is a {spec.method}.")
    if clean.images.array.shape[1:] != clean.task.shape:
        raise PubDefError(f"{clean.path} has a margin to crop from. Make the store with store_images.")
    resolved = spec.resolved(threat, DEFAULT_STEPS)
    check_budget(resolved.threat, spec.step_size)
    request = Request(attack=resolved, source=type(model).__name__, split="train", seed=seed)
    device = next(model.parameters(), torch.empty(0)).device
    attacker = Attacker(model, example_from(clean, device, PROBE_IMAGES), request)

    remove_store(path, "perturbations")
    writer = DeltaWriter(path, request, clean)
    for block in clean.blocks:
        writer.write(0, block, attacker.attack(clean.read(block), clean.labels[clean.rows(block)], block))
    writer.finish({"precision": attacker.source.precision}, whole=True)
    return AttackStore(path, clean)
