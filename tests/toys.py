"""Small models, images and stores that several test modules share."""

import json

import numpy as np
import torch
from torch import nn

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.requests import Cell, TrainingRequest
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.layout import block_size, stored_training_shape
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.data.task import Task
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.threats import Linf
from workflow_scripts.check_model import check_model
from workflow_scripts.fetch_model import fetch_model
from workflow_scripts.generate_attack import generate_attack
from workflow_scripts.score import score
from workflow_scripts.train import train


def small_network(channels=3, classes=5, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(8, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(32, classes))
    for _ in range(20):
        network(torch.rand(16, channels, 8, 8))  # Gives batch norm statistics that matter.
    network[-1].weight.data *= 8
    return network.eval()


def linear_model(weight):
    """`weight` is (class, C, H, W)."""
    layer = nn.Linear(weight[0].numel(), len(weight), bias=False)
    layer.weight.data = weight.flatten(1).clone()
    return nn.Sequential(nn.Flatten(), layer)


def grid_images(*shape, seed=0, low=0, high=256):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed)) / 255


def levels(attacked, clean):
    return ((attacked - clean) * 255).round().int()


def image_store(path, count, *, shape=(1, 8, 8), classes=4, seed=0, training=False):
    """Noisy copies of one fixed pattern for each class, which any network soon learns."""
    task = Task(classes=[f"class {n}" for n in range(classes)], shape=shape)
    stored = stored_training_shape(shape) if training else shape
    patterns, rng = np.random.default_rng(99).normal(128, 25, (classes, *stored)), np.random.default_rng(seed)
    labels = np.arange(count) % classes
    images = (patterns[labels] + rng.normal(0, 25, (count, *stored))).clip(0, 255).astype(np.uint8)
    blocks = [images[start : start + block_size(shape)] for start in range(0, count, block_size(shape))]
    write_images(path, blocks, labels=labels, index=np.arange(count), shape=stored, task=task, attributes={})
    return path


def store_of(path, images, labels, classes):
    """`images` are uint8 NCHW."""
    task, size = Task(classes=classes, shape=images.shape[1:]), block_size(images.shape)
    blocks = [images[start : start + size] for start in range(0, len(images), size)]
    index = np.arange(len(images))
    write_images(path, blocks, labels=labels, index=index, shape=task.shape, task=task, attributes={})
    return path


def fetched(folder, images, **keys):
    fetch_model(folder, spec=ModelSpec(**keys), task=ImageStore(images).task)
    return folder


def checked(model, images, published=None):
    spec = ModelSpec(factory="nets:build")
    check_model(model.with_name("check"), model=model, images=images, published=published, spec=spec)
    return json.loads((model.with_name("check") / "accuracy.json").read_bytes())


def scores_of(model, images, *stores, own=None, seed=0):
    """`own` is the store of a white-box attack on `model`."""
    cells = [Cell(source=store.stem, attack="pgd", store=store) for store in stores]
    cells += [Cell(source=model.name, attack="white-box-pgd", store=own, public=False)] if own else []
    folder = model.with_name(f"{model.name}-scores.zarr")
    score(folder, model=model, images=images, cells=cells, seed=seed, kept=model.with_name("kept"))
    return Predictions(folder)


def attack_store(
    path,
    model,
    images,
    attack="pgd",
    *,
    split="test",
    steps=3,
    epsilon=24 / 255,
    parts=(),
    white_box=False,
    **options,
):
    spec = AttackSpec.model_validate(attack).resolved(Linf(epsilon), steps)
    request = Request(attack=spec, source=model.name, split=split, seed=0, precision="float32", **options)
    generate_attack(path, request=request, model=model, images=images, parts=parts, white_box=white_box)
    return path


def config(root, recipe, name="model", **options):
    """Trains on `root`/train.zarr and validates on `root`/validation.zarr."""
    quick = {
        "architecture": "convnet-3",
        "epochs": 2,
        "batch_size": 32,
        "optimizer": "adam",
        "augment": False,
    }
    paths = {"images": root / "train.zarr", "validation": root / "validation.zarr"}
    settings = {"seed": 0, "precision": "float32", "epsilon": 24 / 255, "validation_images": 64} | paths
    return TrainingRequest(recipe=quick | recipe, name=name, **settings | options)


def trained(root, folder, recipe, **options):
    folder.mkdir(parents=True, exist_ok=True)
    train(folder, config=config(root, recipe, folder.name, **options))
    return folder
