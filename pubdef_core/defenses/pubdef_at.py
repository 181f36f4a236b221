"""PubDef with a little white-box training: each stored attack starts a short attack on the model itself."""

import torch
from torch import Tensor, nn

from pubdef_core.attacks.budget import around
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import TrainingState, cross_entropies
from pubdef_core.defenses.pubdef import OnStoredAttacks
from pubdef_core.models.predict import Predictor
from pubdef_core.study import defenses as recipes
from pubdef_core.study.requests import TrainingRun


class PubDefAdversarial(OnStoredAttacks):
    paired = True

    def __init__(self, model: nn.Module, course: TrainingRun) -> None:
        super().__init__(model, course)
        assert isinstance(course.recipe, recipes.PubDefAdversarial)
        self.recipe = course.recipe

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        (clean, stored), targets, recipe = x[:, 0].chunk(2, 1), targets[:, 0], self.recipe
        budget, labels = around(clean, self.course.threat), targets.argmax(1)
        with evaluating(self.model):
            steps, start = recipe.attack_steps, budget.project(stored)
            attacked = pgd(
                self.model, budget, labels, steps, state.generator, stride=recipe.stride, start=start
            )
        both = torch.cat([attacked, clean]).contiguous(memory_format=torch.channels_last)
        losses = cross_entropies(self.model(both), targets.repeat(2, 1)).view(2, -1).mean(1)
        return losses[0].lerp(losses[1], recipe.clean_share)

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        """PGD too, which shows when a single step has stopped finding the model's mistakes."""
        threat, limit = self.course.threat, self.course.validation_images
        own = white_box_accuracy(self.model, predictor, validation, threat, limit)
        return [*super().attacked_accuracies(predictor, validation), own]
