"""Trains one model, from its training config to its folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from pubdef.artifacts import link_tree
from pubdef.inputs.data.learnt import learnt_from
from pubdef.inputs.hubs.architecture import to_train
from pubdef.inputs.models.card import CARD, OTHER_STATE, RECORD, WEIGHTS, member_folders
from pubdef.inputs.models.folder import load_model, save_single, write_ensemble_card
from pubdef.jobs.losses import loss_for
from pubdef.study.defenses import EnsembleTraining
from pubdef.study.requests import TrainingRequest
from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task
from pubdef_core.defenses import loop
from pubdef_core.defenses.loop import Trainer
from pubdef_core.devices import exact_float32, job_device
from pubdef_core.errors import PubDefError
from pubdef_core.files import partial_path
from pubdef_core.models.architectures.table import is_own
from pubdef_core.models.classifier import ModelConfig, Preprocessing, SingleModel
from pubdef_core.models.convention import discover
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.predict import Predictor, example_from
from pubdef_core.models.settings import Policy
from pubdef_core.provenance import derive_seed

PER_CLASS = 100
LOSS = 0.1
"""The share of its right answers that a class may lose in the mirror."""


def keeps_labels(model: nn.Module, images: ImageStore, device: torch.device) -> bool:
    """Whether a mirrored image keeps its label. Not mirroring costs little, so one class in doubt decides."""
    predictor, (_, height, width) = Predictor(model, example_from(images, device)), images.task.shape
    classes = len(images.task.classes)
    asked = np.zeros(len(images), bool)
    for label in range(classes):
        asked[np.flatnonzero(images.labels == label)[:PER_CLASS]] = True
    right = np.zeros((2, classes))
    for block in images.blocks:
        if (rows := asked[images.rows(block)]).any():
            pixels, labels = images.read(block)[rows], images.labels[images.rows(block)][rows]
            top, left = (pixels.shape[2] - height) // 2, (pixels.shape[3] - width) // 2
            plain = pixels[..., top : top + height, left : left + width]
            for counts, view in zip(right, (plain, plain[..., ::-1]), strict=True):
                counts += np.bincount(labels, predictor(view.copy())[-1] == labels, classes)
    plain_right, mirrored_right = right[:, np.unique(images.labels)]
    return bool(np.all((plain_right > 0) & (mirrored_right >= (1 - LOSS) * plain_right)))


def _is_one_of_several() -> bool:
    """Whether torchrun has started this process beside others."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _starting_folders(config: TrainingRequest) -> list[Path | None]:
    """For each network to train, the saved model that it starts from."""
    recipe = config.recipe
    count = recipe.members if isinstance(recipe, EnsembleTraining) and recipe.method != "frozen-trs" else 1
    folders = [member for model in config.init for member in member_folders(model)]
    if not folders:
        return [None] * count
    if len(folders) not in (1, count) and (count == 1 or len(folders) < count):
        raise PubDefError(
            f"init: {config.init[0]} has {len(folders)} members, and this method trains {count}."
        )
    return [folders[number % len(folders)] for number in range(count)]


def _network(config: TrainingRequest, task: Task, start: Path | None, number: int, home: Path) -> SingleModel:
    if start:
        model = load_model(start)
        if not isinstance(model, SingleModel):
            raise PubDefError(
                f"init: {start} is itself an ensemble. Name a single network, or a pool of them."
            )
        example = torch.rand(1, *task.shape, generator=torch.Generator().manual_seed(0))
        if cause := InferenceCopy(
            model, example, torch.float32, rewrite=False, check_gradient=True
        ).no_gradient:
            raise no_gradient_error(f"init: {start}", cause)
        for parameter in model.parameters():  # TorchScript modules lack `requires_grad_`.
            parameter.requires_grad_()
        return model
    torch.manual_seed(derive_seed(config.seed, config.name, "weights", number))
    recipe, channels = config.recipe, task.shape[0]
    mean = 0.45 if recipe.mean is None else recipe.mean
    std = recipe.std or 0.25
    preprocessing = Preprocessing(mean=[mean] * channels, std=[std] * channels)
    # Under torchrun, one process writes for all.
    saves = not _is_one_of_several() or os.environ["RANK"] == "0"
    network, options = to_train(recipe.architecture, task, home if saves else None)
    convention = None
    if is_own(recipe.architecture):  # It may end in a softmax, say.
        convention = discover(network.eval(), torch.rand(2, *task.shape))
    described = ModelConfig(
        hub="architecture", options=options, task=task, preprocessing=preprocessing, convention=convention
    )
    return SingleModel(network, described)


def _save(network: SingleModel, start: Path | None, folder: Path, provenance: dict[str, Any]) -> None:
    if start:  # Its hub may keep code or a configuration beside the weights.
        link_tree(start, folder, without=(CARD, WEIGHTS, OTHER_STATE, RECORD))
    save_single(network, folder, provenance)


def train(folder: Path, *, config: TrainingRequest) -> None:
    if (folder / CARD).exists() and not (folder / loop.FILE).exists():
        return  # Killed after its last step.
    device = job_device()
    torch.backends.cudnn.benchmark = True
    starts, task = _starting_folders(config), ImageStore(config.images).task
    homes = [folder / "members" / str(number) for number in range(len(starts))] if starts[1:] else [folder]
    networks = [_network(config, task, start, number, homes[number]) for number, start in enumerate(starts)]
    if config.check_flip:
        flip = bool(config.init) and keeps_labels(networks[0], ImageStore(config.images), device)
        config = config.model_copy(update={"flip": flip})
    policy = Policy(rule="mean")
    model: nn.Module = networks[0] if len(networks) == 1 else Ensemble(networks, policy)
    if _is_one_of_several():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    trainer = Trainer(loss_for(model.to(device), config), device)
    with exact_float32(config.precision == "float32"):
        history = trainer.fit(folder)
    if trainer.rank == 0:
        against = [[stream.source, stream.attack] for stream in config.stored_attacks] + [
            [name, ""] for name in config.fixed
        ]
        provenance = {"course": config.settings(), "against": against, "history": history}
        for network in networks:
            network.learnt |= learnt_from(config.images, config.validation)
        if len(networks) == 1:
            _save(networks[0], starts[0], folder, provenance)
        else:
            for network, start, home in zip(networks, starts, homes, strict=True):
                _save(network, start, home, {})
            write_ensemble_card(folder, len(networks), policy, provenance)
        partial_path(folder / loop.FILE).unlink(missing_ok=True)
        (folder / loop.FILE).unlink()
    if dist.is_initialized():
        dist.destroy_process_group()
