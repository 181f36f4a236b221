"""The model under attack, in the form that gives input gradients fastest."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.objectives import log_cross_entropy
from pubdef_core.devices import Batcher, reduced_dtype
from pubdef_core.models.committee import Committee, log_mean_softmax, noisy_weights
from pubdef_core.models.frozen import Frozen

PROBE_IMAGES = 4
LEAST_AGREEMENT = 0.7
"""Below this mean cosine with the float32 gradient, bfloat16 is judged to blunt the attack."""
COMPILE_ABOVE = 3e12
"""Activations that a job must compute on a GPU before compiling repays its minute or so."""


def _gradient(model: Frozen, x: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    logits = model(x)
    if not logits.requires_grad:
        return torch.zeros_like(x).flatten(1)
    return torch.autograd.grad(log_cross_entropy(logits[None], logits.argmax(1)).sum(), x)[0].flatten(1)


def _freeze(model: nn.Module, images: Tensor, precision: str) -> Frozen:
    """With precision `auto`, bfloat16 must prove on this model that it keeps the gradient's direction."""
    fast = Frozen(model, images[:1], reduced_dtype(images.device, precision))
    if precision != "auto" or fast.dtype == torch.float32 or images.is_meta:
        return fast
    probe = images[:PROBE_IMAGES]
    exact = _gradient(Frozen(model, images[:1], torch.float32, rewrite=False), probe)
    agreement = F.cosine_similarity(_gradient(fast, probe), exact, eps=1e-30).mean()
    return fast if agreement >= LEAST_AGREEMENT else Frozen(model, images[:1], torch.float32)


class Surrogate:
    """An ensemble that averages speaks with one voice. A vote or a random model has a voice for each member
    or draw, and the attack climbs the sum of their losses: the expectation over the randomness."""

    def __init__(self, model: nn.Module, images: Tensor, precision: str = "auto", samples: int = 10) -> None:
        policy = model.policy if isinstance(model, Committee) else None
        members = list(model.members) if isinstance(model, Committee) else [model]
        self.rule = policy.rule if policy and not policy.is_random else "random"
        self.noise = policy.weight_noise if policy else 0.0
        if self.noise:  # The noise belongs on the weights as they were trained, so nothing is folded.
            self.members = [Frozen(member, images[:1], torch.float32, rewrite=False) for member in members]
        else:
            self.members = [_freeze(member, images, precision) for member in members]
        self.seats = max(samples, len(members)) if self.noise else len(members)
        self.draws: list[tuple[Frozen, dict[str, Tensor]]] = []
        self.batcher = Batcher(min(member.batcher.size for member in self.members) // self.seats)
        self._run: list = list(self.members)

    @property
    def precision(self) -> str:
        return "bfloat16" if any(member.dtype == torch.bfloat16 for member in self.members) else "float32"

    def compile_if_repaid(self, passes: float, device: torch.device) -> None:
        """On a GPU this fuses the layers between convolutions. On a CPU it was never measured to gain."""
        if device.type == "cuda" and passes * sum(m.activations for m in self.members) > COMPILE_ABOVE:
            torch._dynamo.config.suppress_errors = True  # What cannot be compiled runs as it is.
            self._run = [torch.compile(member, dynamic=False) for member in self.members]

    def redraw(self, generator: torch.Generator) -> None:
        if self.noise:
            seated = (self.members[seat % len(self.members)] for seat in range(self.seats))
            self.draws = [(member, noisy_weights(member, self.noise, generator)) for member in seated]

    def voices(self, x: Tensor) -> Tensor:
        """Logits as (voice, image, class)."""
        if self.draws:
            return torch.stack([torch.func.functional_call(member, w, (x,)) for member, w in self.draws])
        logits = torch.stack([member(x) for member in (self._run if x.requires_grad else self.members)])
        if self.rule == "mean":
            return log_mean_softmax(logits)[None]
        return logits.mean(0, keepdim=True) if self.rule == "mean-logits" else logits

    def __call__(self, x: Tensor) -> Tensor:
        return self.voices(x).mean(0)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self.batcher.map(lambda rows: self(x[rows]), len(x)))
