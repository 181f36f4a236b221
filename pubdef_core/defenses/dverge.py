"""DVERGE (Yang et al. 2020): each member learns to ignore the features that mislead the others."""

import random

import torch
from torch import Tensor, nn

from pubdef_core.attacks.budget import Box, around
from pubdef_core.attacks.features import Tap
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.updates import Momentum
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import settings
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import Method, TrainingState, joint_logits, mean_losses
from pubdef_core.devices import Batcher
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.predict import Predictor
from pubdef_core.models.tracing import Trace
from pubdef_core.provenance import derive_seed


def pre_activation_layers(member: nn.Module, example: Tensor) -> list[nn.Module]:
    """Every convolution and dense layer in order; where batch norm follows one, that in its place."""
    calls = Trace(member, example).calls
    norms = {call.source: call.module for call in calls if isinstance(call.module, nn.BatchNorm2d)}
    return [
        norms.get(call.node, call.module) for call in calls if isinstance(call.module, nn.Conv2d | nn.Linear)
    ]


class Dverge(Method):
    """Member i minimises Σ_{j≠i} L(fᵢ(x′ⱼ), y). x′ⱼ looks like x and has another image's features in fⱼ."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.Dverge) and isinstance(model, Ensemble)
        self.recipe = config.recipe
        self.threat = config.threat
        self.members = list(model.members)
        example = next(model.parameters()).new_zeros(1, *model.task.shape)
        with evaluating(model):
            self.layers = [pre_activation_layers(member, example) for member in self.members]

    def distil(self, tap: Tap, x: Tensor, others: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = tap.features(others)
        ascent = GradientAscent(
            lambda views, rows: -(tap.features(views[0]) - wanted[rows]).square().sum(1), Batcher(len(x))
        )
        epsilon = self.recipe.distill_epsilon
        steps = self.recipe.distill_steps
        return ascent.run(Momentum(x, Box(x, epsilon), steps, epsilon / steps))

    def taps(self, state: TrainingState) -> list[Tap]:
        """Each member's layer at one random depth."""
        when = str(state.progress) if self.recipe.layer_per == "batch" else "epoch"
        depth = random.Random(derive_seed(state.epoch_seed, when)).random()
        chosen = [layers[int(depth * len(layers))] for layers in self.layers]
        return list(map(Tap, self.members, chosen))

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        recipe = self.recipe
        x = x[:, 0]
        targets = targets[:, 0]
        with evaluating(self.model):
            # The batch is shuffled, so an image's neighbour is an independent draw.
            distilled = [self.distil(tap, x, x.roll(1, 0)) for tap in self.taps(state)]
            inputs = [distilled[:i] + distilled[i + 1 :] for i in range(len(self.members))]
            if recipe.method == "dverge-at":
                budget = around(x, self.threat)
                labels = targets.argmax(1)
                for member, own in zip(self.members, inputs, strict=True):
                    own.append(pgd(member, budget, labels, recipe.attack_steps, state.generator, stride=2.5))

        loss = x.new_zeros(())
        for member, own in zip(self.members, inputs, strict=True):
            if recipe.clean_weight:
                losses = mean_losses(joint_logits(member, [*own, x]), targets)
                loss = loss + (losses[:-1].sum() + recipe.clean_weight * losses[-1])
            else:
                loss = loss + mean_losses(joint_logits(member, own), targets).sum()
        return loss

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        limit = self.config.validation_images
        precision = self.config.precision
        return [white_box_accuracy(self.model, predictor, validation, self.threat, limit, precision)]
