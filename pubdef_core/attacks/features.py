"""Objectives on the output F of an inner layer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.methods import PATH_POINTS
from pubdef_core.attacks.objectives import Aim, Objective, log_odds_against
from pubdef_core.errors import PubDefError
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.tracing import first_tensor


class _Reached(Exception):
    """Ends a forward pass at the tapped layer, which spares the layers after it."""


class Tap:
    """Reads one layer of a model. Features come as (image, value)."""

    def __init__(self, model: nn.Module, layer: nn.Module) -> None:
        self.model = model
        self.layer = layer

    @contextmanager
    def _recording(self, *, stop: bool) -> Iterator[list[Tensor]]:
        """Record the layer's first output. The pass then stops, or goes on from a leaf that holds it."""
        recorded: list[Tensor] = []

        def hook(_module: Any, _inputs: Any, output: Any) -> Any:
            tensor = first_tensor(output)
            if tensor is None or recorded:
                return None
            if stop:
                recorded.append(tensor)
                raise _Reached
            recorded.append(tensor.detach().requires_grad_())
            copy = recorded[0].clone()  # The rest of the model may change it in place.
            if isinstance(output, Tensor):
                return copy
            return (copy, *output[1:])

        with self.layer.register_forward_hook(hook), suppress(_Reached):
            yield recorded
        if not recorded:
            raise PubDefError("layer: the named layer gives no tensor in a forward pass. Name another.")

    @staticmethod
    def _per_image(features: Tensor, images: int) -> Tensor:
        """Flatten to (image, value). Transformers may put the image second, or give it several rows."""
        if len(features) % images:
            features = features.transpose(0, 1)
        return features.reshape(images, -1).float()

    def features(self, x: Tensor) -> Tensor:
        with self._recording(stop=True) as recorded:
            self.model(x)
        return self._per_image(recorded[0], len(x))

    def attribution(self, clean: Tensor, labels: Tensor) -> Tensor:
        """A = mean over k of ∂p_y/∂F at (k/30)·x, up to a positive factor for each image."""
        fractions = torch.arange(1, PATH_POINTS + 1, device=clean.device) / PATH_POINTS
        path = (fractions.view(-1, 1, 1, 1, 1) * clean).flatten(0, 1)
        with self._recording(stop=False) as recorded:
            odds = log_odds_against(self.model(path).unflatten(0, (PATH_POINTS, -1)), labels)
        # ∂p = −p(1 − p)·∂odds. The factors p(1 − p) are compared as logarithms, which do not underflow.
        factors = (F.logsigmoid(odds) + F.logsigmoid(-odds)).softmax(0).detach()
        (gradient,) = torch.autograd.grad(-(factors * odds).sum(), recorded[0])
        return self._per_image(gradient, len(path)).unflatten(0, (PATH_POINTS, -1)).sum(0)


def _of_one_model(kind: str, model: InferenceCopy, layer: str | None, clean: Tensor, aim: Aim) -> Objective:
    tap = Tap(model, model.feature_layer(layer))
    batches = model.batcher.map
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
    """Build the objective `kind` on an inner layer. For an ensemble it is the sum over the members."""
    parts = [_of_one_model(kind, model, layer, clean, aim) for model in models]
    return lambda views, rows: torch.stack([part(views, rows) for part in parts]).sum(0)
