"""White-box adversarial training (Madry et al. 2018), and its ensemble form (Tramèr et al. 2018)."""

import math
import random
from dataclasses import replace

import torch
from torch import Tensor, nn

from pubdef_core.attacks.budget import around
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits
from pubdef_core.attacks.updates import Sign
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import settings
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies
from pubdef_core.devices import Batcher
from pubdef_core.models.copying import plain_copy
from pubdef_core.models.predict import Predictor
from pubdef_core.provenance import derive_seed
from pubdef_core.threats import ThreatModel


def fixed_models(config: TrainingConfig, like: nn.Module) -> list[nn.Module]:
    """The sources that a loss runs. A plain list hides them from the optimiser and from `train()`."""
    return [plain_copy(source, next(like.parameters()).device) for source in config.fixed]


class Adversarial(Method):
    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.Adversarial)
        self.recipe = config.recipe

    def threat(self, pixels: int) -> ThreatModel:
        threat = self.config.threat.in_norm(self.recipe.norm, pixels)
        return threat if self.recipe.epsilon is None else replace(threat, epsilon=self.recipe.epsilon)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        recipe = self.recipe
        x = x[:, 0]
        targets = targets[:, 0]
        share = min(1, state.progress / recipe.ramp) if recipe.ramp else 1
        count = math.ceil(len(x) * (recipe.attacked_share or 1))
        with evaluating(self.model):
            budget = around(x[:count], self.threat(x[0].numel()), share)
            labels = targets[:count].argmax(1)
            attacked = pgd(
                self.model, budget, labels, recipe.attack_steps, state.generator, stride=recipe.stride
            )
        if count < len(x):
            attacked = torch.cat([attacked, x[count:]]).contiguous(memory_format=torch.channels_last)
        if not recipe.clean_share:
            return cross_entropies(self.model(attacked), targets).mean()
        losses = (
            cross_entropies(self.model(torch.cat([attacked, x])), targets.repeat(2, 1)).view(2, -1).mean(1)
        )
        return losses[0].lerp(losses[1], recipe.clean_share)

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        threat = self.threat(math.prod(validation.task.shape))
        limit = self.config.validation_images
        return [white_box_accuracy(self.model, predictor, validation, threat, limit, self.config.precision)]


class EnsembleAdversarial(Method):
    """Half of each batch takes one full step against the trained model or a fixed one, drawn at random."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        self.fixed = fixed_models(config, model)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        x, targets, half = x[:, 0], targets[:, 0], (len(x) + 1) // 2
        source = random.Random(derive_seed(state.epoch_seed, str(state.progress))).choice(
            [self.model, *self.fixed]
        )
        objective = on_logits(
            "cross-entropy", lambda views: source(views).float(), [Aim(targets[:half].argmax(1))]
        )
        with evaluating(self.model):
            budget = around(x[:half], self.config.threat)
            step = Sign(x[:half], budget, 1, budget.epsilon)
            attacked = GradientAscent(objective, Batcher(half)).run(step)
        return cross_entropies(self.model(torch.cat([attacked, x[half:]])), targets).mean()
