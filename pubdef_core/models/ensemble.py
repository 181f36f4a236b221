"""Models made of several: ensembles, random pools and noisy weights (Zhou et al., §3.2 and §5)."""

import math
import secrets
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.classifier import Classifier
from pubdef_core.models.settings import Policy


def log_mean_softmax(logits: Tensor) -> Tensor:
    """Combine (member, image, class) logits into the logarithm of their mean probability."""
    return logits.float().log_softmax(-1).logsumexp(0) - math.log(len(logits))


def noisy_weights(model: nn.Module, deviation: float, generator: torch.Generator) -> dict[str, Tensor]:
    """Return every parameter, biases included, plus N(0, deviation²). The model itself is not changed."""
    weights = {}
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator, device=generator.device).to(weight)
        weights[name] = weight.detach() + deviation * noise
    return weights


class Ensemble(Classifier):
    """Members and the rule that combines them.

    A random rule draws afresh for each image, from the system's entropy unless `seed` is called.
    """

    def __init__(self, members: Sequence[nn.Module], policy: Policy) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.policy = policy
        self.training = False  # Unlike `eval()`, this lets the members keep their own modes.
        if isinstance(members[0], Classifier):
            self.task = members[0].task
        self._generator: torch.Generator | None = None

    @property
    def rule(self) -> str:
        return self.policy.rule

    def seed(self, seed: int) -> None:
        """Make the draws repeatable. This is for evaluation, never for deployment."""
        self._generator = torch.Generator().manual_seed(seed)
        for number, member in enumerate(self.members):
            if isinstance(member, Ensemble):
                member.seed(seed + number + 1)

    def combine(self, logits: Tensor) -> Tensor:
        """Combine (member, image, class) logits into (image, class) by the rule."""
        if self.rule == "mean":
            return log_mean_softmax(logits)
        if self.rule != "vote":
            return logits.mean(0)
        ballots = F.one_hot(logits.argmax(-1), logits.shape[-1]).float()
        # Less than one vote, and more for an earlier member, so that it only breaks ties.
        seniority = torch.arange(len(logits), 0, -1, device=logits.device).view(-1, 1, 1) / (2 * len(logits))
        return ballots.sum(0) + (ballots * seniority).amax(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.policy.is_random:
            return self.combine(torch.stack([member(x) for member in self.members]))
        generator = self._generator or torch.Generator().manual_seed(secrets.randbits(63))
        if self.policy.drawn:
            voters = torch.randint(len(self.members), (self.policy.drawn, len(x)), generator=generator)
        else:
            voters = torch.arange(len(self.members))[:, None].expand(-1, len(x))
        return self.combine(torch.stack([self._answer(x, chosen, generator) for chosen in voters]))

    def _answer(self, x: Tensor, chosen: Tensor, generator: torch.Generator) -> Tensor:
        """Logits for each image from the member chosen for it."""
        order = []
        answers = []
        for number in chosen.unique().tolist():
            member = self.members[number]
            rows = (chosen == number).nonzero()
            order.append(rows[:, 0])
            if not self.policy.weight_noise:
                answers.append(member(x[rows[:, 0]]))
                continue
            for row in rows:
                weights = noisy_weights(member, self.policy.weight_noise, generator)
                answers.append(torch.func.functional_call(member, weights, (x[row],)))
        return torch.cat(answers).to(x)[torch.cat(order).argsort()]
