"""The logits behind a softmax or a sigmoid at a network's end.

A float32 sigmoid is exactly 1 from a logit of 17 on, so no formula brings the logit or its gradient back.
They are read on their way into that layer, at the level of torch's operators. That also reaches a function
call in `forward`, TorchScript and a torch.export program, and it leaves the network as it is.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # As "Extending PyTorch" imports it.

from pubdef_core.devices import is_out_of_memory

_ATEN = torch.ops.aten
_LOGARITHMS = (_ATEN.log_softmax, _ATEN._log_softmax)
_ACTIVATIONS = (_ATEN.sigmoid, _ATEN.softmax, _ATEN._softmax, *_LOGARITHMS)
_ON_CONSTANTS = (_ATEN.equal, _ATEN._local_scalar_dense)
"""TorchScript's compiler calls these on its constants, which reach Python as plain numbers."""
KEPT = 8
"""Activations at the network's end that are remembered. Auxiliary heads may follow the one that answers."""


class Activation(NamedTuple):
    logits: Tensor
    probabilities: Tensor


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.activations: deque[Activation] = deque(maxlen=KEPT)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = getattr(func, "overloadpacket", None)
        if operator in _ON_CONSTANTS:
            args = [torch.as_tensor(value) for value in args]
        output = func(*args, **(kwargs or {}))
        if operator in _LOGARITHMS:
            self.activations.append(Activation(args[0], output.exp()))
        elif operator in _ACTIVATIONS:
            self.activations.append(Activation(args[0], output))
        return output


def recorded(call: Callable[[], Tensor]) -> tuple[Tensor, list[Activation]]:
    """Return the result of `call`, and the last softmaxes and sigmoids that it ran, latest first."""
    try:
        # TorchScript's optimiser would hide the steps inside a program from autograd.
        with torch.jit.optimized_execution(False), _Recorder() as recorder:
            answer = call()
    except Exception as error:  # A fault of the network's own comes again without the recorder.
        if is_out_of_memory(error):
            raise
        return call(), []
    return answer, list(reversed(recorder.activations))


def two_logits(logits: Tensor) -> Tensor:
    """Expand a single logit, which is that of the second of two classes, to two."""
    if logits.shape[1] > 1:
        return logits
    return torch.cat([torch.zeros_like(logits), logits], 1)


def two_probabilities(probabilities: Tensor) -> Tensor:
    if probabilities.shape[1] > 1:
        return probabilities
    return torch.cat([1 - probabilities, probabilities], 1)


@torch.no_grad()
def _columns(answer: Tensor, probabilities: Tensor, tolerance: float) -> Tensor | None:
    """Find each value of `answer` among the columns of `probabilities`. None means that they differ."""
    if torch.allclose(answer, probabilities, rtol=0, atol=tolerance):
        return torch.arange(answer.shape[1], device=answer.device).expand_as(answer)
    wanted = answer.sort(stable=True)
    found = probabilities.sort(stable=True)
    if torch.allclose(wanted.values, found.values, rtol=0, atol=tolerance):
        return found.indices.gather(1, wanted.indices.argsort())
    return None


def logits_behind(answer: Tensor, activations: list[Activation], tolerance: float) -> Tensor | None:
    """Find the input of the activation that gave `answer`, which is (image, class) in any class order."""
    images = len(answer)
    for logits, probabilities in activations:
        if logits.numel() not in (images, answer.numel()):
            continue
        if answer.requires_grad and not logits.requires_grad:
            continue
        given = two_probabilities(probabilities.reshape(images, -1).to(answer))
        if given.shape != answer.shape:
            continue
        columns = _columns(answer, given, tolerance)
        if columns is not None:
            return two_logits(logits.reshape(images, -1).to(answer)).gather(1, columns)
    return None
