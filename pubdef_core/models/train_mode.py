"""Train mode, for a network whose train mode gives another answer than the one that is served.

It may add auxiliary logits, leave out its softmax or its temperature, or ask for labels. Such a network
trains as it is served, and only its batch norm and its dropout go into train mode.
"""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from pubdef_core.devices import is_out_of_memory, seeded
from pubdef_core.models.convention import eval_mode
from pubdef_core.models.copying import plain_copy

_DROPOUT_NAMES = ("Drop", "StochasticDepth")


def keeps_statistics(module: nn.Module) -> bool:
    return any(name.startswith(("running_", "moving_")) for name, _ in module.named_buffers(recurse=False))


def _is_layer(module: nn.Module) -> bool:
    """Whether it is known to use train mode for statistics or for dropout, if at all."""
    if keeps_statistics(module) or type(module).__module__.startswith("torch.nn."):
        return True
    name = getattr(module, "original_name", type(module).__name__)  # TorchScript keeps the first.
    has_weights = next(module.parameters(), None) is not None
    return not has_weights and any(word in name for word in _DROPOUT_NAMES)


def train_mode(network: nn.Module, *, layers_only: bool = False) -> None:
    with suppress(NotImplementedError):  # As in `eval_mode`.
        network.train()
    if layers_only:
        for module in network.modules():
            module.training = module.training and _is_layer(module)


def _form(answer: object) -> tuple[object, ...]:
    """Describe an answer by what tells logits from probabilities and their logarithms, despite dropout."""
    if not isinstance(answer, Tensor):
        return (type(answer),)
    values = answer.float()
    are_probabilities = bool(((values >= 0) & (values <= 1)).all())
    are_logarithms = bool((values.exp().sum(-1) - 1).abs().max() < 1e-3)
    return answer.shape, answer.dtype, are_probabilities, are_logarithms


@torch.no_grad()
def answers_otherwise(network: nn.Module, ask: Callable[[nn.Module, Tensor], Tensor], x: Tensor) -> bool:
    """Whether train mode changes more than statistics and dropout. `ask` calls a copy on `x`, on the CPU."""
    copy = plain_copy(network, x.device, as_float=False)
    with seeded(0, x.device):
        served = ask(eval_mode(copy), x)
        train_mode(copy)
        for layer in filter(_is_layer, copy.modules()):
            layer.training = False
        before = torch.get_rng_state()
        try:
            first = ask(copy, x)
            if _form(first) != _form(served):
                return True
            if torch.allclose(first, served, rtol=1e-3, atol=1e-4):
                return False
            # Dropout that is a function call draws random numbers. Another head draws none.
            return torch.equal(before, torch.get_rng_state()) and torch.equal(first, ask(copy, x))
        except Exception as error:  # It is someone else's code.
            if is_out_of_memory(error):
                raise
            return True
