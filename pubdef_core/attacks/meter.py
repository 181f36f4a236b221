"""Counts the passes that an attack really makes, whoever wrote it."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from torch import Tensor, nn


class Meter:
    """Counts the images that go forward through the watched networks, and those that go backward.

    A pass that ends or starts at an inner layer counts in full. Nothing here waits for the device.
    """

    def __init__(self) -> None:
        self.forward = 0
        self.backward = 0
        self._gradients: Counter[str] = Counter()
        """For the latest call: how many gradients have reached its "input", and how many its "output"."""
        self._paused = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Stay the same object, so that an attack that copies its source is still counted."""
        return self

    def watch(self, network: nn.Module) -> None:
        network.register_forward_pre_hook(self._before)
        network.register_forward_hook(self._after)

    def around(self, compiled: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """Count a watched network from outside. In the compiler, each count would make a new graph."""

        def counted(x: Tensor) -> Tensor:
            x = self._enter(x)
            self._paused = True
            try:
                return compiled(x)
            finally:
                self._paused = False

        return counted

    def _before(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        if self._paused or not inputs:
            return None
        return (self._enter(inputs[0]),)

    def _after(self, _: nn.Module, inputs: tuple[Tensor, ...], logits: Tensor) -> None:
        if not self._paused and inputs:
            self._listen(logits, "output")

    def _enter(self, x: Tensor) -> Tensor:
        self.forward += len(x)
        self._gradients = Counter()
        own = x.view_as(x)  # The caller's tensor may also go to other networks, or to this one again.
        self._listen(own, "input")
        return own

    def _listen(self, tensor: Tensor, end: str) -> None:
        if tensor.requires_grad:
            tensor.register_hook(partial(self._reached, self._gradients, end, len(tensor)))

    def _reached(self, gradients: Counter[str], end: str, images: int, _: Tensor) -> None:
        """A backward pass counts at the first end of the network that it reaches."""
        passes = max(gradients.values(), default=0)
        gradients[end] += 1
        if gradients[end] > passes:
            self.backward += images
