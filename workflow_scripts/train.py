"""Trains one model, from its training config to its folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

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
"""How many images of each class show whether mirroring keeps their labels."""
MIRROR_LOSS = 0.1
"""The share of its right answers that a class may lose in the mirror."""
MEAN = 0.45
STD = 0.25
"""A fresh architecture's normalisation, unless its recipe gives one."""
AVERAGING = Policy(rule="mean")
"""How the members of a trained ensemble answer together."""


def _centre(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    top = (pixels.shape[2] - height) // 2
    left = (pixels.shape[3] - width) // 2
    return pixels[..., top : top + height, left : left + width]


def keeps_labels(model: nn.Module, images: ImageStore, device: torch.device) -> bool:
    """Whether a mirrored image keeps its label. Not mirroring costs little, so one class in doubt decides."""
    predictor = Predictor(model, example_from(images, device))
    _, height, width = images.task.shape
    classes = len(images.task.classes)

    def right_by_class(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
        answers = predictor(pixels.copy())[-1]
        return np.bincount(labels, weights=answers == labels, minlength=classes)

    asked = np.zeros(len(images), bool)
    for label in range(classes):
        asked[np.flatnonzero(images.labels == label)[:PER_CLASS]] = True
    plain = np.zeros(classes)
    mirrored = np.zeros(classes)
    for block in images.blocks:
        rows = asked[images.rows(block)]
        if rows.any():
            pixels = _centre(images.read(block)[rows], height, width)
            labels = images.labels[images.rows(block)][rows]
            plain += right_by_class(pixels, labels)
            mirrored += right_by_class(pixels[..., ::-1], labels)
    is_kept = (plain > 0) & (mirrored >= (1 - MIRROR_LOSS) * plain)
    return bool(is_kept[np.unique(images.labels)].all())


def _is_one_of_several() -> bool:
    """Whether torchrun has started this process beside others."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _starting_folders(config: TrainingRequest) -> list[Path | None]:
    """For each network to train, the saved model that it starts from."""
    recipe = config.recipe
    count = 1
    if isinstance(recipe, EnsembleTraining) and recipe.method != "frozen-trs":
        count = recipe.members
    folders = [member for model in config.init for member in member_folders(model)]
    if not folders:
        return [None] * count
    # One model can start every member, and a larger ensemble can start a smaller one.
    fits = len(folders) == 1 or 1 < count <= len(folders)
    if not fits:
        raise PubDefError(
            f"init: {config.init[0]} has {len(folders)} members, and this method trains {count}."
        )
    return [folders[number % len(folders)] for number in range(count)]


def _loaded(start: Path, task: Task) -> SingleModel:
    """Load a saved network to fine-tune it."""
    model = load_model(start)
    if not isinstance(model, SingleModel):
        raise PubDefError(f"init: {start} is itself an ensemble. Name a single network, or a pool of them.")
    example = torch.rand(1, *task.shape, generator=torch.Generator().manual_seed(0))
    cause = InferenceCopy(model, example, torch.float32, rewrite=False, check_gradient=True).no_gradient
    if cause:
        raise no_gradient_error(f"init: {start}", cause)
    for parameter in model.parameters():  # TorchScript modules lack `requires_grad_`.
        parameter.requires_grad_()
    return model


def _fresh(config: TrainingRequest, task: Task, number: int, home: Path) -> SingleModel:
    """Build the network of this `number` with random weights. A user's architecture is saved in `home`."""
    torch.manual_seed(derive_seed(config.seed, config.name, "weights", number))
    recipe = config.recipe
    channels = task.shape[0]
    mean = MEAN if recipe.mean is None else recipe.mean
    std = recipe.std or STD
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


class Member(NamedTuple):
    """One network that is trained, the saved model that it starts from, and the folder that it goes to."""

    network: SingleModel
    start: Path | None
    home: Path


def _members(config: TrainingRequest, folder: Path) -> list[Member]:
    starts = _starting_folders(config)
    task = ImageStore(config.images).task
    members = []
    for number, start in enumerate(starts):
        home = folder
        if len(starts) > 1:
            home = folder / "members" / str(number)
        if start:
            members.append(Member(_loaded(start, task), start, home))
        else:
            members.append(Member(_fresh(config, task, number, home), None, home))
    return members


def _save_member(member: Member, provenance: dict[str, Any]) -> None:
    if member.start:  # Its hub may keep code or a configuration beside the weights.
        link_tree(member.start, member.home, without=(CARD, WEIGHTS, OTHER_STATE, RECORD))
    save_single(member.network, member.home, provenance)


def _save(members: list[Member], folder: Path, config: TrainingRequest, history: object) -> None:
    """Save the trained model with a record of its training, and delete the checkpoint."""
    against = [[stored.source, stored.attack] for stored in config.stored_attacks]
    against += [[source, ""] for source in config.fixed]
    provenance = {"course": config.settings(), "against": against, "history": history}
    learnt = learnt_from(config.images, config.validation)
    for member in members:
        member.network.learnt |= learnt
    if len(members) == 1:
        _save_member(members[0], provenance)
    else:
        for member in members:
            _save_member(member, {})
        write_ensemble_card(folder, len(members), AVERAGING, provenance)
    partial_path(folder / loop.FILE).unlink(missing_ok=True)
    (folder / loop.FILE).unlink()


def train(folder: Path, *, config: TrainingRequest) -> None:
    """Train a model into `folder`, going on from the checkpoint there if it has one."""
    if (folder / CARD).exists() and not (folder / loop.FILE).exists():
        return  # Killed after its last step.
    device = job_device()
    torch.backends.cudnn.benchmark = True
    members = _members(config, folder)
    model: nn.Module = members[0].network
    if config.check_flip:
        flip = bool(config.init) and keeps_labels(model, ImageStore(config.images), device)
        config = config.model_copy(update={"flip": flip})
    if len(members) > 1:
        model = Ensemble([member.network for member in members], AVERAGING)
    if _is_one_of_several():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    trainer = Trainer(loss_for(model.to(device), config), device)
    with exact_float32(config.precision == "float32"):
        history = trainer.fit(folder)
    if trainer.rank == 0:
        _save(members, folder, config, history)
    if dist.is_initialized():
        dist.destroy_process_group()
