"""Fits a backbone's new head, by logistic regression on its frozen features."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef.artifacts import link_tree
from pubdef.inputs.data.learnt import learnt_from
from pubdef.inputs.models.card import BEHAVIOUR, CARD, WEIGHTS, read_card
from pubdef.inputs.models.folder import load_model, save_single
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import Batcher, job_device, to_float
from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.heads import FOLDS, HEAD, Headed, folds_of
from pubdef_core.progress import track

IMAGES = 5000
"""The most images that a head is fitted on, unless ten for each class are more."""
PENALTY = 0.003
"""The factor on the squared weights, for features that are centred and have a mean length of 1."""


def logistic_regression(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Fit a linear classifier. Return its weights as (class, feature + 1), with the bias last."""
    head = features.new_zeros(classes, features.shape[1] + 1)
    if not len(labels):
        return head
    centre = features.mean(0)
    scale = (features - centre).norm(dim=1).mean().clamp_min(1e-12)
    inputs = F.pad((features - centre) / scale, (0, 1), value=1.0)
    optimiser = torch.optim.LBFGS([head.requires_grad_()], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(inputs @ head.T, labels) + PENALTY / classes * head.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    weights = head.detach()[:, :-1] / scale
    return torch.cat([weights, head.detach()[:, -1:] - weights @ centre[:, None]], 1)


def fitted(
    model: SingleModel, blocks: Iterable[np.ndarray], labels: np.ndarray, device: torch.device, *, folds: bool
) -> SingleModel:
    """Return the model with a fitted head. With `folds`, each fold also gets a head fitted on the others.

    `blocks` are uint8 images in the order of `labels`. Larger ones are cropped at their centre.
    """
    network = model.network
    assert isinstance(network, Headed)
    _, height, width = model.task.shape
    classes = len(model.classes)
    batcher = Batcher(50)
    model.to(device).eval()

    def encode(images: np.ndarray) -> list[Tensor]:
        top = (images.shape[2] - height) // 2
        left = (images.shape[3] - width) // 2
        x = to_float(images[..., top : top + height, left : left + width], device)
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            return batcher.map(lambda rows: network.features(model.preprocess(x[rows])), len(x))

    encoded = []
    fold_of_image = []
    for block in blocks:
        encoded += encode(block)
        fold_of_image += folds_of(block).tolist()
        if len(fold_of_image) >= max(IMAGES, 10 * classes):
            break
    features = torch.cat(encoded).float()
    y = torch.from_numpy(labels[: len(features)]).to(device)
    network.use(logistic_regression(features, y, classes))
    if folds:
        heads = []
        for fold in range(FOLDS):
            others = torch.tensor(fold_of_image, device=device) != fold
            heads.append(logistic_regression(features[others], y[others], classes))
        network.fold_heads = torch.stack(heads)
    options = model.config.options | {HEAD: model.config.options[HEAD] | {"folds": folds}}
    return SingleModel(network, model.config.model_copy(update={"options": options})).cpu().eval()


def fit_head(folder: Path, *, backbone: Path, images: Path, folds: bool) -> None:
    """Save the backbone with a head that is fitted on these images."""
    store = ImageStore(images)
    model = load_model(backbone)
    assert isinstance(model, SingleModel)
    blocks = map(store.read, track(store.blocks, f"features of {backbone}, block"))
    learnt = model.learnt | learnt_from(images)
    model = fitted(model, blocks, store.labels, job_device(), folds=folds)
    model.learnt = learnt
    link_tree(backbone, folder, without=(CARD, WEIGHTS, BEHAVIOUR))  # Its hub may keep files beside these.
    save_single(model, folder, read_card(backbone)["provenance"] | {"fitted_on": images.as_posix()})
