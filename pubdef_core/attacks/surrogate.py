"""The model under attack, in the form that gives input gradients fastest."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from pubdef_core.attacks.fast_copies import Compiled, Forward, freeze
from pubdef_core.attacks.meter import Meter
from pubdef_core.attacks.methods import PRUNED_VARIANTS
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.smooth_relu import SmoothBackward
from pubdef_core.devices import Batcher, seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.ensemble import Ensemble, log_mean_softmax, noisy_weights
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.settings import Policy

COMPILE_ABOVE = 3e12
"""Activations that an attack must compute on a GPU before compiling repays its minute or so."""
REPEATS = 10
"""Answers to one image that must agree. A network that tosses one coin passes once in 500 times."""


def no_gradient_error(name: str, cause: str) -> PubDefError:
    return PubDefError(
        f"{name} has no gradient ({cause.rstrip('.')}), so it can be a target and nothing else. "
        "Attack or train the float network that it was made from."
    )


def pruned_weights(model: nn.Module, share: float, generator: torch.Generator) -> dict[str, Tensor]:
    """Drop weights of dense and normalisation layers at random, as RaPA does (Su et al. 2025)."""
    weights = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) or "Norm" in type(layer).__name__:
            for key, weight in layer.named_parameters(recurse=False):
                kept = torch.rand(weight.shape, generator=generator, device=weight.device) >= share
                weights[f"{name}.{key}"] = weight * kept
    return weights


@torch.no_grad()
def draws_at_random(network: Forward, x: Tensor) -> bool:
    """Whether it answers the same images differently from call to call."""
    if x.is_meta:
        return False
    with seeded(0, x.device):
        first = network(x)
        others = (network(x) for _ in range(REPEATS - 1))
        return not all(torch.allclose(first, other, 1e-4, 1e-4, equal_nan=True) for other in others)


class Surrogate:
    """A private copy of the source model, which an attack asks for logits and gradients.

    A single network or an averaging ensemble has one output. A vote or a random model has one for each member
    or draw, and the attack climbs the sum of their losses: the expectation over the randomness.
    """

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        precision: str = "auto",
        attack: AttackSpec | None = None,
        usual: int | None = None,
    ) -> None:
        """The copies are checked on `images`. `usual` is a batch size at which the model is known to work."""
        attack = attack or AttackSpec(name="pgd", method="pgd")
        self.attack = attack
        if attack.method in ("cw", "autoattack"):
            precision = "float32"  # They stop on the decision boundary, so must compute as scoring does.
        self.exact = precision == "float32"

        members = [model]
        policy = Policy(rule="random")  # A single network's outputs are not combined either.
        if isinstance(model, Ensemble):
            members = list(model.members)
            policy = model.policy
        self.rule = "random" if policy.is_random else policy.rule
        self.copies = 1 if attack.alternate else len(members)
        """Networks that one pass runs."""
        self._vary: Callable[..., dict[str, Tensor]] | None = None
        """Draws a network's weights for one step, where they change from step to step."""
        if policy.weight_noise:
            self._vary = partial(noisy_weights, deviation=policy.weight_noise)
            self.copies = max(attack.samples, len(members))
        elif attack.pruning:
            self._vary = partial(pruned_weights, share=attack.pruning)
            self.copies *= PRUNED_VARIANTS

        self.members = [self._copy(member, images, precision, usual) for member in members]
        self.no_gradient = next(filter(None, (member.no_gradient for member in self.members)), None)
        """Why it cannot be attacked, if it cannot."""
        self._repeats = 1
        """How often one pass asks its networks, where they draw at random by themselves."""
        self._is_random = any(draws_at_random(member, images[:1]) for member in self.members)
        if self._is_random and attack.method != "autoattack":  # That one averages over draws itself.
            self._repeats = math.ceil(attack.samples / self.copies)
        self.draws: list[tuple[InferenceCopy, dict[str, Tensor]]] = []
        room = min(member.batcher.size for member in self.members)
        self.batcher = Batcher(room // (self.copies * self._repeats))
        self._run: Sequence[Forward] = self.members
        self._turn = 0
        self.meter = Meter()
        for member in self.members:
            self.meter.watch(member)

    def _copy(self, network: nn.Module, images: Tensor, precision: str, usual: int | None) -> InferenceCopy:
        depth = self.attack.depth
        if self._vary or self.attack.function:  # These need the layers as trained, with nothing folded.
            return InferenceCopy(
                network,
                images[:1],
                torch.float32,
                rewrite=False,
                usual=usual,
                check_gradient=True,
                depth=depth,
            )
        return freeze(network, images, precision, usual, depth)

    @property
    def precision(self) -> str:
        if any(member.dtype == torch.bfloat16 for member in self.members):
            return "bfloat16"
        return "float32"

    def compile_if_repaid(self, passes: float, device: torch.device) -> None:
        """Compile the networks on a GPU, if so many passes repay it. On a CPU no gain was ever measured."""
        conventions = [convention for member in self.members for convention in member.conventions]
        # Logits are read from behind a softmax as the operators run, and single images would be unrolled.
        if any(convention.answer == "probabilities" or convention.alone for convention in conventions):
            return
        # Other attacks read a layer through a hook, or shrink their batch, and each size would recompile.
        is_plain = self.attack.on_logits and not self.attack.smooths_relus
        work = passes * sum(member.activations for member in self.members)
        if device.type == "cuda" and is_plain and work > COMPILE_ABOVE:
            self._run = [self.meter.around(Compiled(member)) for member in self.members]

    def smooth_relus(self, images: Tensor) -> None:
        """Smooth the backward pass of every ReLU from now on, with widths measured on these clean images."""
        self._run = [SmoothBackward(member, images) for member in self.members]

    def redraw(self, generator: torch.Generator, step: int = 0) -> None:
        """Choose the networks that this step runs."""
        self._turn = step % len(self.members)
        if self._vary:
            drawn = (self.members[number % len(self.members)] for number in range(self.copies))
            self.draws = [(member, self._vary(member, generator=generator)) for member in drawn]

    def outputs(self, x: Tensor) -> Tensor:
        """Logits as (output, image, class)."""
        if self._repeats == 1:
            return self._ask_once(x)
        return torch.cat([self._ask_once(x) for _ in range(self._repeats)])

    def _ask_once(self, x: Tensor) -> Tensor:
        if self.draws and (x.requires_grad or not self.attack.pruning):
            return torch.stack([torch.func.functional_call(member, w, (x,)) for member, w in self.draws])
        if self.attack.alternate and x.requires_grad:
            return self._run[self._turn](x)[None]
        networks = self._run if x.requires_grad else self.members
        logits = torch.stack([network(x) for network in networks])
        if self.rule == "mean":
            return log_mean_softmax(logits)[None]
        if self.rule == "mean-logits":
            return logits.mean(0, keepdim=True)
        return logits

    def __call__(self, x: Tensor) -> Tensor:
        return self.outputs(x).mean(0)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self.batcher.map(lambda rows: self(x[rows]), len(x)))

    @torch.no_grad()
    def answers_alike(self, x: Tensor) -> bool:
        """Whether it has a single output, which is the same at every call."""
        return not self._is_random and len(self.outputs(x[:1])) == 1
