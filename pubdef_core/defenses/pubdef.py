"""PubDef (Sitawarin et al., Eq. 4 and Appendix A.4): train on stored attacks from public models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pubdef_core.attacks.budget import around
from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.defenses import settings
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.inner import evaluating, pgd, white_box_accuracy
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies, joint_logits, mean_losses
from pubdef_core.models.predict import Predictor
from pubdef_core.provenance import derive_seed


class OnStoredAttacks(Method):
    """Each image comes clean, and in one of the stored attacks."""

    paired = False

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        weights = [attack.weight for attack in config.stored_attacks]
        self.shares = np.divide(weights, sum(weights))
        self.pick = list(self.shares) or None
        """The feed draws with these weights. With none, the image comes in every attack."""
        self.copies: int | None = None

    def feed(self, clean: ImageStore, device: torch.device, **options: Any) -> Feed:
        stores = [AttackStore(attack.store, clean) for attack in self.config.stored_attacks]
        return super().feed(
            clean,
            device,
            stored_attacks=stores,
            copies=self.copies,
            pick=self.pick,
            paired=self.paired,
            **options,
        )

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        checks = [attack.check for attack in self.config.stored_attacks if attack.check]
        limit = self.config.validation_images
        return [predictor.accuracy(AttackStore(check, validation), limit) for check in checks]


class PubDef(OnStoredAttacks):
    weights: Tensor
    """wᵢ of the stored attacks; they sum to 1."""
    average: Tensor
    """μᵢ of the dynamic losses."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.PubDef)
        self.recipe = config.recipe
        self.copies = self.recipe.copies
        self.register_buffer("weights", torch.tensor(self.shares, dtype=torch.float32))
        self.register_buffer("average", torch.full_like(self.weights, 1 / (len(self.shares) + 1)))
        if self.recipe.loss == "sampled":
            self.pick = [self.recipe.clean_share, *self.shares * (1 - self.recipe.clean_share)]
        elif self.recipe.loss != "random" or self.recipe.per == "batch":
            self.pick = None

    def _top_k_loss(self, losses: Tensor) -> Tensor:
        if self.recipe.per == "batch":
            losses = losses.mean(0, keepdim=True)
        top = losses.topk(min(self.recipe.k, losses.shape[1]))
        weights = self.weights[top.indices]
        return ((top.values * weights).sum(1) / weights.sum(1)).mean()

    def _dynamic_loss(self, losses: Tensor, harm: Tensor) -> Tensor:
        """Weights each attack by a moving average of its `harm`."""
        latest = harm.mean(0)
        if dist.is_initialized():
            dist.all_reduce(latest)
            latest /= dist.get_world_size()
        self.average.lerp_(latest, self.recipe.ema or 0.99)
        shares = (self.average + 1e-8) * self.weights  # With no errors at all, the weights stay as given.
        return losses.mean(0) @ (shares / shares.sum())

    def attack_loss(self, losses: Tensor, errors: Tensor) -> Tensor:
        """Combine the attacks' losses, given as (image, attack) like their errors."""
        match self.recipe.loss:
            case "random":
                return losses.mean()
            case "all":
                return losses.mean(0) @ self.weights
            case "top-k":
                return self._top_k_loss(losses)
            case "dynamic-loss":
                return self._dynamic_loss(losses, losses.detach())
        return self._dynamic_loss(losses, errors)

    def _errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(image, version): 1 for a wrong answer. Under CutMix an answer can be partly right."""
        answers = logits.argmax(1).view(*targets.shape[:2], 1)
        shares = targets.gather(2, answers)[..., 0]
        smoothing = self.recipe.label_smoothing or 0
        return 1 - (shares - smoothing / targets.shape[2]) / (1 - smoothing)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        if self.recipe.loss == "sampled":
            return super().forward(x, targets, state)
        if self.recipe.loss == "random" and self.recipe.per == "batch":
            rng = np.random.default_rng(derive_seed(state.epoch_seed, str(state.progress)))
            chosen = 1 + int(rng.choice(len(self.shares), p=self.shares))
            x = torch.stack([x[:, 0], x[:, chosen]], 1)
            targets = torch.stack([targets[:, 0], targets[:, chosen]], 1)
        # All versions share one pass, and so one set of batch norm statistics.
        logits = self.model(x.flatten(0, 1))
        losses = cross_entropies(logits, targets.flatten(0, 1)).view(x.shape[:2])
        errors = self._errors(logits, targets)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            attack_loss = self.attack_loss(losses[:, 1:], errors[:, 1:])
            return attack_loss.lerp(losses[:, 0].mean(), self.recipe.clean_share)

    def summarise(self, accuracies: Sequence[float]) -> float:
        """The paper's code weights the attacks. The hardened model answers for its worst one."""
        if self.recipe.method == "pubdef-hardened":
            return min(accuracies)
        return float(np.average(accuracies, weights=self.shares))


class PubDefAdversarial(OnStoredAttacks):
    """Each stored attack starts a short attack on the model itself."""

    paired = True

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.PubDefAdversarial)
        self.recipe = config.recipe
        self.copies = self.recipe.copies

    def _stride(self, progress: float) -> float:
        start, end = self.recipe.ramp or (0, 0)
        if progress >= end:
            return self.recipe.stride
        return (progress - start) / max(end - start, 1e-9) * self.recipe.stride

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        clean, stored = x[:, 0].chunk(2, 1)
        targets = targets[:, 0]
        budget = around(clean, self.config.threat)
        attacked = budget.project(stored)
        stride = self._stride(state.progress)
        if stride > 0:
            labels = targets.argmax(1)
            steps = self.recipe.attack_steps
            with evaluating(self.model):
                attacked = pgd(
                    self.model, budget, labels, steps, state.generator, stride=stride, start=attacked
                )
        attacked_loss, clean_loss = mean_losses(joint_logits(self.model, [attacked, clean]), targets)
        return attacked_loss.lerp(clean_loss, self.recipe.clean_share)

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        """PGD too, which shows when a single step has stopped finding the model's mistakes."""
        config = self.config
        limit = config.validation_images
        own = white_box_accuracy(self.model, predictor, validation, config.threat, limit, config.precision)
        return [*super().attacked_accuracies(predictor, validation), own]
