"""The model under attack, in the form that gives input gradients fastest."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.objectives import log_cross_entropy
from pubdef_core.devices import Batcher, reduced_dtype
from pubdef_core.errors import PubDefError
from pubdef_core.models.committee import Committee, log_mean_softmax, noisy_weights
from pubdef_core.models.frozen import Frozen
from pubdef_core.models.randomness import seeded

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


def _freeze(model: nn.Module, images: Tensor, precision: str, usual: int | None) -> Frozen:
    """With precision `auto`, bfloat16 must prove on this model that it keeps the gradient's direction."""
    freeze = partial(Frozen, model, images[:1], usual=usual)
    fast = freeze(reduced_dtype(images.device, precision), check_gradient=True)
    if precision != "auto" or fast.dtype == torch.float32 or images.is_meta or fast.no_gradient:
        return fast
    probe = images[:PROBE_IMAGES]
    with seeded(0, images.device):
        exact = _gradient(freeze(torch.float32, rewrite=False), probe)
        agreement = F.cosine_similarity(_gradient(fast, probe), exact, eps=1e-30).mean()
    return fast if agreement >= LEAST_AGREEMENT else freeze(torch.float32)


def no_gradient_error(name: str, cause: str) -> PubDefError:
    return PubDefError(
        f"{name} has no gradient ({cause.rstrip('.')}), so it can be a target and nothing else. "
        "Attack or train the float network that it was made from."
    )


class Surrogate:
    """An ensemble that averages speaks with one voice. A vote or a random model has a voice for each member
    or draw, and the attack climbs the sum of their losses: the expectation over the randomness."""

    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        precision: str = "auto",
        samples: int = 10,
        usual: int | None = None,
    ) -> None:
        policy = model.policy if isinstance(model, Committee) else None
        members = list(model.members) if isinstance(model, Committee) else [model]
        self.rule = policy.rule if policy and not policy.is_random else "random"
        self.noise = policy.weight_noise if policy else 0.0
        if self.noise:  # The noise belongs on the weights as they were trained, so nothing is folded.
            self.members = [
                Frozen(member, images[:1], torch.float32, rewrite=False, check_gradient=True)
                for member in members
            ]
        else:
            self.members = [_freeze(member, images, precision, usual) for member in members]
        self.no_gradient = next(filter(None, (member.no_gradient for member in self.members)), None)
        """Why it cannot be attacked, if it cannot."""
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
