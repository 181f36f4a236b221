"""TRS (Yang et al. 2021): unaligned gradients and smooth losses. Also Frozen TRS (PubDef, A.6.1)."""

from collections.abc import Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.budget import Box, around
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.updates import Sign
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import settings
from pubdef_core.defenses.adversarial import fixed_models
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies
from pubdef_core.devices import Batcher
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.predict import Predictor


def input_gradient(model: nn.Module, x: Tensor, targets: Tensor, *, trainable: bool) -> tuple[Tensor, Tensor]:
    """Each image's loss, and its gradient as (image, pixel)."""
    if not x.requires_grad:
        x = x.detach().requires_grad_()
    losses = cross_entropies(model(x), targets)
    return losses, torch.autograd.grad(losses.sum(), x, create_graph=trainable)[0].flatten(1)


class Trs(Method):
    """Σᵢ Lᵢ + λₐ·mean |cos(gᵢ, gⱼ)| + λ_b·mean 2‖gᵢ(x̂)‖²."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.Trs)
        self.recipe = config.recipe
        self.threat = config.threat
        self.members: Sequence[nn.Module] = [model]
        if isinstance(model, Ensemble):
            self.members = list(model.members)
        self.fixed = fixed_models(config, model)

    def roughness(self, gradients: Sequence[Tensor]) -> Tensor:
        """2‖g‖² for each image. The published weights assume that g is that of the batch's mean loss."""
        return 2 * torch.stack(list(gradients)).square().sum(2).mean(0) / self.recipe.batch_size**2

    def roughness_at(self, x: Tensor, targets: Tensor) -> Tensor:
        return self.roughness(
            [input_gradient(member, x, targets, trainable=True)[1] for member in self.members]
        )

    def roughest_nearby(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        epsilon = self.threat.in_norm("linf", x[0].numel()).epsilon
        first, last = self.recipe.radius or (epsilon / 2, epsilon)
        box = Box(x, first + (last - first) * state.progress)
        ascent = GradientAscent(
            lambda views, rows: self.roughness_at(views[0], targets[rows]), Batcher(len(x))
        )
        update = Sign(box.start(state.generator), box, self.recipe.smoothness_steps, box.epsilon / 3)
        with evaluating(self.model):
            return ascent.run(update)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        recipe = self.recipe
        x = x[:, 0]
        targets = targets[:, 0]
        half = len(x) // 2
        nearby = self.roughest_nearby(x[half:], targets[half:], state)
        if recipe.method == "trs-at":
            budget = around(x, self.threat)
            with evaluating(self.model):
                attacked = pgd(self.model, budget, targets.argmax(1), recipe.attack_steps, state.generator)

        each = [input_gradient(member, x, targets, trainable=True) for member in self.members]
        losses, gradients = zip(*each, strict=True)
        public = [input_gradient(model, x, targets, trainable=False)[1] for model in self.fixed]
        pairs = [(gradients[0], other) for other in public] or combinations(gradients, 2)
        cosine = torch.stack([F.cosine_similarity(a, b).abs().mean() for a, b in pairs]).mean()
        # x̂ is half clean, and those gradients are at hand.
        rough = torch.cat(
            [self.roughness(gradients)[:half], self.roughness_at(nearby, targets[half:])]
        ).mean()
        loss = (
            torch.stack(losses).mean(1).sum()
            + recipe.cosine_weight * cosine
            + recipe.smoothness_weight * rough
        )
        if recipe.method == "trs-at":
            for member in self.members:
                loss = loss + recipe.adversarial_weight * cross_entropies(member(attacked), targets).mean()
        return loss

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        limit = self.config.validation_images
        precision = self.config.precision
        return [white_box_accuracy(self.model, predictor, validation, self.threat, limit, precision)]
