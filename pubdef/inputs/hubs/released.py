"""The three PubDef models that the paper's authors released, by the name of their folder."""

from pathlib import Path

import torch

from pubdef.downloads import cache_folder, download, member
from pubdef.inputs.hubs import huyvnphan
from pubdef.inputs.hubs.architecture import build, untrained
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.checkpoints import load_state, locate, read_state
from pubdef.inputs.models.labels import DATASET_CLASSES
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models.classifier import Preprocessing

__all__ = ["build", "load"]

URL = "https://www.kaggle.com/api/v1/datasets/download/csitawarin/pubdef-defending-against-transfer-attacks"
MODELS = {
    "cifar10_wideresnet34-10_pubdef": ("wrn-34-10", 32, 10),
    "cifar100_wideresnet34-10_pubdef": ("wrn-34-10", 32, 100),
    "imagenet_resnet50_pubdef": ("resnet50", 224, 1000),
}
"""Architecture, image side and classes."""


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    name = str(spec.released)
    if name not in MODELS:
        raise PubDefError(f"There is no such model. {suggest(name, MODELS)}")
    architecture, side, outputs = MODELS[name]
    archive = cache_folder() / "released" / "pubdef.zip"
    origin = locate(spec) if spec.weights else download(URL, target=archive)
    file = member(origin, f"{name}/checkpoint_best.pt")
    state = read_state(file, spec.trust_pickle, spec.weights_entry)
    if not {"0.mean", "0.std"} <= state.keys():
        raise PubDefError(f"{file} has no 0.mean and 0.std, so it is not one of the released checkpoints.")
    mean = state.pop("0.mean").flatten()
    std = state.pop("0.std").flatten()
    if architecture.startswith("wrn"):
        # Their WRN normalises again, by statistics that are not saved. Two such steps make one.
        mean = mean + std * torch.tensor(huyvnphan.MEAN)
        std = std * torch.tensor(huyvnphan.STD)
    network, options = untrained(architecture, (3, side, side), outputs)
    load_state(network, state, file)
    steps = Preprocessing(resize=(side, side), mean=mean.tolist(), std=std.tolist())
    return Published(network, options, steps, DATASET_CLASSES[name.partition("_")[0]], [file])
