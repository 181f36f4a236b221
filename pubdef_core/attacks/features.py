"""Objectives on the output F of an inner layer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.objectives import Aim, Objective, log_odds_against
from pubdef_core.errors import PubDefError
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.tracing import first_tensor

PATH_POINTS = 30


class _Reached(Exception):
    """Ends a forward pass at the layer, which spares the other three quarters."""


class Tap:
    """Reads one layer of a model. Features come as (image, value)."""

    def __init__(self, model: nn.Module, layer: nn.Module) -> None:
        self.model, self.layer = model, layer

    @contextmanager
    def _listening(self, *, stop: bool) -> Iterator[list[Tensor]]:
        heard: list[Tensor] = []

        def hook(_module: Any, _inputs: Any, output: Any) -> Any:
            tensor = first_tensor(output)
            if tensor is None or heard:
                return None
            heard.append(tensor if stop else tensor.detach().requires_grad_())
            if stop:
                raise _Reached
            # The rest of the model gets a copy, which it may change in place.
            return heard[0].clone() if isinstance(output, Tensor) else (heard[0].clone(), *output[1:])

        with self.layer.register_forward_hook(hook), suppress(_Reached):
            yield heard
        if not heard:
            raise PubDefError("layer: the named layer gives no tensor in a forward pass. Name another.")

    @staticmethod
    def _per_image(features: Tensor, images: int) -> Tensor:
        """Some transformers put the image second, and windowed ones spread it over several rows."""
        return (
            (features if len(features) % images == 0 else features.transpose(0, 1))
            .reshape(images, -1)
            .float()
        )

    def features(self, x: Tensor) -> Tensor:
        with self._listening(stop=True) as heard:
            self.model(x)
        return self._per_image(heard[0], len(x))

    def attribution(self, clean: Tensor, labels: Tensor) -> Tensor:
        """A = mean over k of ∂p_y/∂F at (k/30)·x, up to a positive factor for each image."""
        fractions = torch.arange(1, PATH_POINTS + 1, device=clean.device) / PATH_POINTS
        path = (fractions.view(-1, 1, 1, 1, 1) * clean).flatten(0, 1)
        with self._listening(stop=False) as heard:
            odds = log_odds_against(self.model(path).unflatten(0, (PATH_POINTS, -1)), labels)
        # ∂p = −p(1 − p)·∂odds. The factors p(1 − p) are compared as logarithms, which do not underflow.
        factors = (F.logsigmoid(odds) + F.logsigmoid(-odds)).softmax(0).detach()
        (gradient,) = torch.autograd.grad(-(factors * odds).sum(), heard[0])
        return self._per_image(gradient, len(path)).unflatten(0, (PATH_POINTS, -1)).sum(0)


def _of_one_model(kind: str, model: InferenceCopy, layer: str | None, clean: Tensor, aim: Aim) -> Objective:
    tap, batches = Tap(model, model.feature_layer(layer)), model.batcher.map
    if kind == "attribution":
        # NA (Zhang et al. 2022) descends Σ A⊙(F(x) − F(0)). F(0) is constant, so it drops out.
        weights = torch.cat(
            batches(lambda rows: tap.attribution(clean[rows], aim.labels[rows]), len(clean), PATH_POINTS)
        )
        return lambda views, rows: -aim.weight * (weights[rows] * tap.features(views[0])).sum(1)
    if kind == "dispersion":
        return lambda views, rows: -tap.features(views[0]).var(1)
    with torch.no_grad():
        anchors = torch.cat(batches(lambda rows: tap.features(clean[rows]), len(clean)))
    if kind == "feature-cosine":
        return lambda views, rows: -F.cosine_similarity(tap.features(views[0]), anchors[rows])
    return lambda views, rows: (tap.features(views[0]) - anchors[rows]).square().sum(1)


def on_features(
    kind: str, models: list[InferenceCopy], layer: str | None, clean: Tensor, aim: Aim
) -> Objective:
    """An ensemble's objective is the sum of its members'."""
    parts = [_of_one_model(kind, model, layer, clean, aim) for model in models]
    return lambda views, rows: torch.stack([part(views, rows) for part in parts]).sum(0)
