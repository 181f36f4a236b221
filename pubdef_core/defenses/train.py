"""The job that trains one model."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from pubdef_core.artifacts import link_tree, partial_path
from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import checkpoint
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.registry import LOSSES
from pubdef_core.devices import job_device
from pubdef_core.errors import PubDefError
from pubdef_core.models.architectures import build_architecture
from pubdef_core.models.card import CARD, OTHER_STATE, WEIGHTS, Policy, member_folders
from pubdef_core.models.classifier import Blueprint, Preprocessing, Single
from pubdef_core.models.committee import Committee
from pubdef_core.models.folder import load_model, save_single, write_committee_card
from pubdef_core.models.frozen import Frozen
from pubdef_core.provenance import derive_seed
from pubdef_core.study.data import Task
from pubdef_core.study.defenses import Ensemble
from pubdef_core.study.requests import TrainingRun


def _starting_folders(course: TrainingRun) -> list[Path | None]:
    """For each network to train, the saved model that it starts from."""
    recipe = course.recipe
    count = recipe.members if isinstance(recipe, Ensemble) and recipe.method != "frozen-trs" else 1
    folders = [member for model in course.init for member in member_folders(model)]
    if not folders:
        return [None] * count
    if len(folders) not in (1, count) and (count == 1 or len(folders) < count):
        raise PubDefError(
            f"init: {course.init[0]} has {len(folders)} members, and this method trains {count}."
        )
    return [folders[number % len(folders)] for number in range(count)]


def _network(course: TrainingRun, task: Task, start: Path | None, number: int) -> Single:
    if start:
        model = load_model(start)
        if not isinstance(model, Single):
            raise PubDefError(
                f"init: {start} is itself an ensemble. Name a single network, or a pool of them."
            )
        example = torch.rand(1, *task.shape, generator=torch.Generator().manual_seed(0))
        if cause := Frozen(model, example, torch.float32, rewrite=False, check_gradient=True).no_gradient:
            raise no_gradient_error(f"init: {start}", cause)
        for parameter in model.parameters():  # TorchScript modules lack `requires_grad_`.
            parameter.requires_grad_()
        return model
    torch.manual_seed(derive_seed(course.seed, course.name, "weights", number))
    recipe, channels = course.recipe, task.shape[0]
    name, mean, std = recipe.architecture, 0.45 if recipe.mean is None else recipe.mean, recipe.std or 0.25
    preprocessing = Preprocessing(mean=[mean] * channels, std=[std] * channels)
    blueprint = Blueprint(hub="architecture", options={"name": name}, task=task, preprocessing=preprocessing)
    return Single(build_architecture(name, task.shape, len(task.classes)), blueprint)


def _save(network: Single, start: Path | None, folder: Path, provenance: dict[str, Any]) -> None:
    if start:  # Its hub may keep code or a configuration beside the weights.
        link_tree(start, folder, without=(CARD, WEIGHTS, OTHER_STATE, "selection.json"))
    save_single(network, folder, provenance)


def train(folder: Path, *, course: TrainingRun) -> None:
    if (folder / CARD).exists() and not (folder / checkpoint.FILE).exists():
        return  # Killed after its last step.
    device = job_device()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = course.precision != "float32"
    starts, task = _starting_folders(course), ImageStore(course.images).task
    networks = [_network(course, task, start, number) for number, start in enumerate(starts)]
    policy = Policy(rule="mean")
    model: nn.Module = networks[0] if len(networks) == 1 else Committee(networks, policy)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    trainer = Trainer(LOSSES[course.recipe.method](model.to(device), course), device)
    history = trainer.fit(folder)
    if trainer.rank == 0:
        against = [[stream.source, stream.attack] for stream in course.streams] + [
            [name, ""] for name in course.fixed
        ]
        provenance = {"course": course.settings(), "against": against, "history": history}
        if len(networks) == 1:
            _save(networks[0], starts[0], folder, provenance)
        else:
            for number, (network, start) in enumerate(zip(networks, starts, strict=True)):
                _save(network, start, folder / "members" / str(number), {})
            write_committee_card(folder, len(networks), policy, provenance)
        partial_path(folder / checkpoint.FILE).unlink(missing_ok=True)
        (folder / checkpoint.FILE).unlink()
    if dist.is_initialized():
        dist.destroy_process_group()
