"""PubDef (Sitawarin et al., Eq. 4 and Appendix A.4): train on stored attacks from public models."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.defenses.method import Method, TrainingState, cross_entropies
from pubdef_core.models.predict import Predictor
from pubdef_core.provenance import derive_seed
from pubdef_core.study import defenses as recipes
from pubdef_core.study.requests import TrainingRun


class OnStoredAttacks(Method):
    """Each image comes clean, and in one of the stored attacks."""

    paired = False

    def __init__(self, model: nn.Module, course: TrainingRun) -> None:
        super().__init__(model, course)
        self.shares = np.divide(weights := [stream.weight for stream in course.streams], sum(weights))
        self.feed_picks = bool(weights)
        """Or else the image comes in all of them."""

    def feed(self, clean: ImageStore, device: torch.device) -> Feed:
        recipe, streams = (
            self.course.recipe,
            [AttackStore(stream.store, clean) for stream in self.course.streams],
        )
        pick, copies = list(self.shares) if self.feed_picks else None, getattr(recipe, "copies", None)
        return Feed(
            clean, recipe.batch_size, device, streams=streams, copies=copies, pick=pick, paired=self.paired
        )

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> list[float]:
        stores = [AttackStore(stream.check, validation) for stream in self.course.streams if stream.check]
        return [predictor.accuracy(store, self.course.validation_images) for store in stores]


class PubDef(OnStoredAttacks):
    weights: Tensor
    """wᵢ of the attack streams; they sum to 1."""
    average: Tensor
    """μᵢ of the dynamic losses."""

    def __init__(self, model: nn.Module, course: TrainingRun) -> None:
        super().__init__(model, course)
        assert isinstance(course.recipe, recipes.PubDef)
        self.recipe = course.recipe
        self.register_buffer("weights", torch.tensor(self.shares, dtype=torch.float32))
        self.register_buffer("average", torch.full_like(self.weights, 1 / (len(self.shares) + 1)))
        self.feed_picks = self.recipe.loss == "random" and self.recipe.per == "image"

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
        if self.recipe.loss == "random" and not self.feed_picks:
            rng = np.random.default_rng(derive_seed(state.epoch_seed, str(state.progress)))
            chosen = 1 + int(rng.choice(len(self.shares), p=self.shares))
            x, targets = (torch.stack([part[:, 0], part[:, chosen]], 1) for part in (x, targets))
        # All streams share one pass, and so one set of batch norm statistics.
        logits = self.model(x.flatten(0, 1))
        losses = cross_entropies(logits, targets.flatten(0, 1)).view(x.shape[:2])
        errors = 1 - targets.gather(2, logits.argmax(1).view(*x.shape[:2], 1))[..., 0]
        with torch.autocast(x.device.type if x.is_cuda else "cpu", enabled=False):
            return self.attack_loss(losses[:, 1:], errors[:, 1:]).lerp(
                losses[:, 0].mean(), self.recipe.clean_share
            )

    def summarise(self, accuracies: Sequence[float]) -> float:
        """The paper's code weights the streams. The hardened model answers for its worst one."""
        if isinstance(self.recipe, recipes.Hardened):
            return min(accuracies)
        return float(np.average(accuracies, weights=self.shares))
