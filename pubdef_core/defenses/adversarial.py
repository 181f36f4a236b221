"""White-box adversarial training (Madry et al. 2018), and its ensemble form (Tramèr et al. 2018)."""

import math
import random
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.budget import around
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits
from pubdef_core.attacks.smooth_relu import SmoothBackward
from pubdef_core.attacks.updates import Sign
from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import settings
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies, joint_logits, mean_losses
from pubdef_core.devices import Batcher
from pubdef_core.models.copying import plain_copy
from pubdef_core.models.predict import Predictor
from pubdef_core.provenance import derive_seed
from pubdef_core.threats import ThreatModel

TEMPERATURE = 3.0


def distillation_loss(logits: Tensor, taught: Tensor) -> Tensor:
    """Hinton et al. 2015: T²·KL(softmax(taught / T) ‖ softmax(logits / T)), averaged over the images."""
    wanted = (taught.float() / TEMPERATURE).softmax(1)
    found = (logits.float() / TEMPERATURE).log_softmax(1)
    return TEMPERATURE**2 * F.kl_div(found, wanted, reduction="batchmean")


def fixed_models(config: TrainingConfig, like: nn.Module) -> list[nn.Module]:
    """The sources that a loss runs. A plain list hides them from the optimiser and from `train()`."""
    return [plain_copy(source, next(like.parameters()).device) for source in config.fixed]


class Adversarial(Method):
    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.Adversarial)
        self.recipe = config.recipe
        self.teachers: list[nn.Module] = []
        """The model as it is now, if it is to teach. A plain list hides it from the optimiser."""
        if self.recipe.teacher_share:
            self.teachers.append(plain_copy(model, next(model.parameters()).device))

    def feed(self, clean: ImageStore, device: torch.device, **options: Any) -> Feed:
        if self.recipe.with_validation:
            options["further"] = [ImageStore(self.config.validation)]
        return super().feed(clean, device, **options)

    def threat(self, pixels: int) -> ThreatModel:
        threat = self.config.threat.in_norm(self.recipe.norm, pixels)
        if self.recipe.epsilon is None:
            return threat
        return replace(threat, epsilon=self.recipe.epsilon)

    def attack(self, x: Tensor, labels: Tensor, state: TrainingState) -> Tensor:
        recipe = self.recipe
        share = min(1, state.progress / recipe.ramp) if recipe.ramp else 1
        budget = around(x, self.threat(x[0].numel()), share)
        network = SmoothBackward(self.model) if recipe.smooth_relus else self.model
        with evaluating(self.model):
            return pgd(network, budget, labels, recipe.attack_steps, state.generator, stride=recipe.stride)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        x = x[:, 0]
        targets = targets[:, 0]
        count = math.ceil(len(x) * (self.recipe.attacked_share or 1))
        attacked = self.attack(x[:count], targets[:count].argmax(1), state)
        attacked = torch.cat([attacked, x[count:]])
        versions = [attacked, x] if self.recipe.clean_share else [attacked]
        logits = joint_logits(self.model, versions)
        losses = mean_losses(logits, targets)
        loss = losses[0].lerp(losses[-1], self.recipe.clean_share)
        for teacher in self.teachers:
            with torch.no_grad():
                taught = teacher(x)
            loss = loss.lerp(distillation_loss(logits[0], taught), self.recipe.teacher_share or 0)
        return loss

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
        x = x[:, 0]
        targets = targets[:, 0]
        half = math.ceil(len(x) / 2)
        rng = random.Random(derive_seed(state.epoch_seed, str(state.progress)))
        source = rng.choice([self.model, *self.fixed])
        aim = Aim(targets[:half].argmax(1))
        objective = on_logits("cross-entropy", lambda views: source(views).float(), [aim])
        with evaluating(self.model):
            budget = around(x[:half], self.config.threat)
            step = Sign(x[:half], budget, 1, budget.epsilon)
            attacked = GradientAscent(objective, Batcher(half)).run(step)
        return cross_entropies(self.model(torch.cat([attacked, x[half:]])), targets).mean()
