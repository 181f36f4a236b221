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

COMPILE_ABOVE = 3e12
"""Activations that a job must compute on a GPU before compiling repays its minute or so."""
REPEATS = 10
"""Answers to one image that must agree. A network that tosses one coin passes once in 500 times."""


def no_gradient_error(name: str, cause: str) -> PubDefError:
    return PubDefError(
        f"{name} has no gradient ({cause.rstrip('.')}), so it can be a target and nothing else. "
        "Attack or train the float network that it was made from."
    )


def pruned_weights(model: nn.Module, share: float, generator: torch.Generator) -> dict[str, Tensor]:
    """RaPA (Su et al. 2025): dense and normalisation layers lose entries at random, and convolutions none."""
    return {
        f"{name}.{key}": p * (torch.rand(p.shape, generator=generator, device=p.device) >= share)
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) or "Norm" in type(layer).__name__
        for key, p in layer.named_parameters(recurse=False)
    }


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
    """An ensemble that averages has one output. A vote or a random model has one for each member or draw,
    and the attack climbs the sum of their losses: the expectation over the randomness."""

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        precision: str = "auto",
        attack: AttackSpec | None = None,
        usual: int | None = None,
    ) -> None:
        self.attack = attack = attack or AttackSpec(name="pgd", method="pgd")
        if attack.method in (
            "cw",
            "autoattack",
        ):  # They stop on the boundary, so must compute as scoring does.
            precision = "float32"
        self.exact = precision == "float32"
        policy = model.policy if isinstance(model, Ensemble) else None
        members = list(model.members) if isinstance(model, Ensemble) else [model]
        self.rule = policy.rule if policy and not policy.is_random else "random"
        self.copies = 1 if attack.alternate else len(members)
        """Networks that one pass runs."""
        self._vary: Callable[..., dict[str, Tensor]] | None = None
        if policy and policy.weight_noise:
            self._vary = partial(noisy_weights, deviation=policy.weight_noise)
            self.copies = max(attack.samples, len(members))
        elif attack.pruning:
            self._vary, self.copies = (
                partial(pruned_weights, share=attack.pruning),
                PRUNED_VARIANTS * self.copies,
            )
        if self._vary or attack.function:  # These need the layers as they were trained, with nothing folded.
            plain = partial(
                InferenceCopy, rewrite=False, check_gradient=True, usual=usual, depth=attack.depth
            )
            self.members = [plain(member, images[:1], torch.float32) for member in members]
        else:
            self.members = [freeze(member, images, precision, usual, attack.depth) for member in members]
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

    @property
    def precision(self) -> str:
        return "bfloat16" if any(member.dtype == torch.bfloat16 for member in self.members) else "float32"

    def compile_if_repaid(self, passes: float, device: torch.device) -> None:
        """On a GPU this fuses the layers between convolutions. On a CPU it was never measured to gain."""
        # Other attacks read a layer through a hook, or shrink their batch, and each size would recompile.
        work = passes * sum(member.activations for member in self.members)
        conventions = [convention for member in self.members for convention in member.conventions]
        # Logits are read from behind a softmax as the operators run, and single images would be unrolled.
        if any(convention.answer == "probabilities" or convention.alone for convention in conventions):
            return
        is_plain = self.attack.on_logits and not self.attack.smooths_relus
        if device.type == "cuda" and is_plain and work > COMPILE_ABOVE:
            self._run = [self.meter.around(Compiled(member)) for member in self.members]

    def smooth_relus(self, images: Tensor) -> None:
        """From now on, gradients pass through its ReLUs as smoothly as suits these clean images."""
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
        logits = torch.stack([member(x) for member in (self._run if x.requires_grad else self.members)])
        if self.rule == "mean":
            return log_mean_softmax(logits)[None]
        return logits.mean(0, keepdim=True) if self.rule == "mean-logits" else logits

    def __call__(self, x: Tensor) -> Tensor:
        return self.outputs(x).mean(0)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self.batcher.map(lambda rows: self(x[rows]), len(x)))

    @torch.no_grad()
    def answers_alike(self, x: Tensor) -> bool:
        """Whether it has one output, and gives it again."""
        return not self._is_random and len(self.outputs(x[:1])) == 1
