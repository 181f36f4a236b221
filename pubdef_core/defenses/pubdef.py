"""PubDef (Sitawarin et al., Eq. 4 and Appendix A.4): train on stored attacks from public models."""

from collections.abc import Sequence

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
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies
from pubdef_core.models.predict import Predictor
from pubdef_core.provenance import derive_seed


class OnStoredAttacks(Method):
    """Each image comes clean, and in one of the stored attacks."""

    paired = False

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        self.shares = np.divide(weights := [stream.weight for stream in config.stored_attacks], sum(weights))
        self.pick = list(self.shares) or None
        """The feed draws with these weights. With none, the image comes in every attack."""

    def feed(self, clean: ImageStore, device: torch.device) -> Feed:
        stored_attacks = [AttackStore(stream.store, clean) for stream in self.config.stored_attacks]
        size, copies = self.config.recipe.batch_size, getattr(self.config.recipe, "copies", None)
        return Feed(
            clean,
            size,
            device,
            stored_attacks=stored_attacks,
            copies=copies,
            pick=self.pick,
            paired=self.paired,
        )

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        stores = [
            AttackStore(stream.check, validation) for stream in self.config.stored_attacks if stream.check
        ]
        return [predictor.accuracy(store, self.config.validation_images) for store in stores]


class PubDef(OnStoredAttacks):
    weights: Tensor
    """wᵢ of the attack streams; they sum to 1."""
    average: Tensor
    """μᵢ of the dynamic losses."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, settings.PubDef)
        self.recipe = config.recipe
        self.register_buffer("weights", torch.tensor(self.shares, dtype=torch.float32))
        self.register_buffer("average", torch.full_like(self.weights, 1 / (len(self.shares) + 1)))
        if self.recipe.loss == "sampled":
            self.pick = [self.recipe.clean_share, *self.shares * (1 - self.recipe.clean_share)]
        elif (self.recipe.loss, self.recipe.per) != ("random", "image"):
            self.pick = None

    def attack_loss(self, losses: Tensor, errors: Tensor) -> Tensor:
        """Combine the attack streams' losses, given as (image, stream) like their errors."""
        recipe = self.recipe
        if recipe.loss == "random":
            return losses.mean()
        if recipe.loss == "all":
            return losses.mean(0) @ self.weights
        if recipe.loss == "top-k":
            ranked = losses if recipe.per == "image" else losses.mean(0, keepdim=True)
            top = ranked.topk(min(recipe.k, ranked.shape[1]))
            weights = self.weights[top.indices]
            return ((top.values * weights).sum(1) / weights.sum(1)).mean()
        latest = (losses.detach() if recipe.loss == "dynamic-loss" else errors).mean(0)
        if dist.is_initialized():
            dist.all_reduce(latest)
            latest /= dist.get_world_size()
        self.average.lerp_(latest, recipe.ema or 0.99)
        shares = (self.average + 1e-8) * self.weights  # With no errors at all, the weights stay as given.
        return losses.mean(0) @ (shares / shares.sum())

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        if self.recipe.loss == "sampled":
            return super().forward(x, targets, state)
        if (self.recipe.loss, self.recipe.per) == ("random", "batch"):
            rng = np.random.default_rng(derive_seed(state.epoch_seed, str(state.progress)))
            chosen = 1 + int(rng.choice(len(self.shares), p=self.shares))
            x, targets = (torch.stack([part[:, 0], part[:, chosen]], 1) for part in (x, targets))
        # All streams share one pass, and so one set of batch norm statistics.
        logits = self.model(x.flatten(0, 1))
        losses = cross_entropies(logits, targets.flatten(0, 1)).view(x.shape[:2])
        smoothing = self.recipe.label_smoothing or 0
        shares = targets.gather(2, logits.argmax(1).view(*x.shape[:2], 1))[..., 0]
        errors = 1 - (shares - smoothing / targets.shape[2]) / (1 - smoothing)
        with torch.autocast(x.device.type if x.is_cuda else "cpu", enabled=False):
            return self.attack_loss(losses[:, 1:], errors[:, 1:]).lerp(
                losses[:, 0].mean(), self.recipe.clean_share
            )

    def summarise(self, accuracies: Sequence[float]) -> float:
        """The paper's code weights the streams. The hardened model answers for its worst one."""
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

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        (clean, stored), targets, recipe = x[:, 0].chunk(2, 1), targets[:, 0], self.recipe
        budget, labels = around(clean, self.config.threat), targets.argmax(1)
        start, end = recipe.ramp or (0, 0)
        share = 1 if state.progress >= end else (state.progress - start) / max(end - start, 1e-9)
        attacked, stride = budget.project(stored), share * recipe.stride
        if stride > 0:
            with evaluating(self.model):
                attacked = pgd(
                    self.model,
                    budget,
                    labels,
                    recipe.attack_steps,
                    state.generator,
                    stride=stride,
                    start=attacked,
                )
        both = torch.cat([attacked, clean]).contiguous(memory_format=torch.channels_last)
        losses = cross_entropies(self.model(both), targets.repeat(2, 1)).view(2, -1).mean(1)
        return losses[0].lerp(losses[1], recipe.clean_share)

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        """PGD too, which shows when a single step has stopped finding the model's mistakes."""
        threat, limit = self.config.threat, self.config.validation_images
        own = white_box_accuracy(self.model, predictor, validation, threat, limit, self.config.precision)
        return [*super().attacked_accuracies(predictor, validation), own]
