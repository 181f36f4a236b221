"""What one forward pass reveals of any network: the order of its layers, and who uses each output."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pubdef_core.devices import is_out_of_memory


@dataclass(frozen=True)
class Call:
    """One call of one module."""

    name: str
    module: nn.Module
    source: Any
    """The autograd node that made the module's first input."""
    node: Any
    """The autograd node that made its output."""
    size: int
    """Values in its output for one image."""


def first_tensor(value: Any) -> Tensor | None:
    """Return a module's tensor, also from a tuple that begins with it, as a transformer block returns."""
    if isinstance(value, tuple | list) and value:
        value = value[0]
    return value if isinstance(value, Tensor) else None


def _has_weight_matrix(module: nn.Module) -> bool:
    """Whether it is a single layer such as a convolution or a dense one, which adds to a network's depth."""
    is_leaf = next(module.children(), None) is None
    return is_leaf and any(weight.ndim > 1 for weight in module.parameters())


class Trace:
    """The record of one real forward pass. So it also works on models that `torch.fx` cannot follow."""

    def __init__(
        self, model: nn.Module, images: Tensor, run: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """`run` calls the model, where that takes more than calling it."""
        self.calls: list[Call] = []
        """In the order in which they return."""
        sources: list[Any] = []
        names = {module: name for name, module in model.named_modules()}

        def enter(_: nn.Module, inputs: Any) -> None:
            sources.append(getattr(first_tensor(inputs), "grad_fn", None))

        def leave(module: nn.Module, _: Any, output: Any) -> None:
            source = sources.pop()
            tensor = first_tensor(output)
            if tensor is not None:
                size = tensor.numel() // len(images)
                self.calls.append(Call(names[module], module, source, tensor.grad_fn, size))

        watched = [module for module in names if not isinstance(module, torch.jit.ScriptModule)]
        hooks = [module.register_forward_pre_hook(enter) for module in watched]
        hooks += [module.register_forward_hook(leave) for module in watched]
        try:
            with torch.enable_grad():
                self._images = images.clone().requires_grad_()
                self.logits: Tensor = (run or model)(self._images.clone())
        finally:
            for hook in hooks:
                hook.remove()
        self.times_called = Counter(call.module for call in self.calls)
        self.users = Counter(child for node in self.nodes() for child, _ in node.next_functions)
        """For each autograd node, how many others read its output."""

    def nodes(self, without: Any = None) -> set[Any]:
        """The autograd nodes that the logits reach without passing through `without`."""
        seen = set()
        stack = [getattr(self.logits, "grad_fn", None)]
        while stack:
            node = stack.pop()
            if node is not None and node is not without and node not in seen:
                seen.add(node)
                stack += [child for child, _ in node.next_functions]
        return seen

    def gradient_problem(self) -> str | None:
        """Why the logits have no gradient with respect to the images, if they have none."""
        if any("NotImplemented" in node.name() for node in self.nodes()):
            return "one of its operations has no derivative, as a quantised layer has none"
        try:
            with torch.enable_grad():
                total = self.logits.sum()
            reached = total.requires_grad and torch.autograd.grad(total, self._images, allow_unused=True)[0]
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return str(error)
        if not isinstance(reached, Tensor):
            return "autograd does not lead from its answers to the images"
        return None

    def is_bottleneck(self, call: Call) -> bool:
        """Whether everything that the logits know of the image passes through this output."""
        return not any(type(node).__name__ == "AccumulateGrad" for node in self.nodes(without=call.node))

    @property
    def activations(self) -> int:
        """Values that convolutions and dense layers produce for one image."""
        return sum(call.size for call in self.calls if isinstance(call.module, nn.Conv2d | nn.Linear))

    def feature_layer(self, share: float = 0.25) -> str:
        """Name the bottleneck nearest to a `share` of the depth, taken after its activation function."""
        depth = 0
        depths = []
        for call in self.calls:
            depth += _has_weight_matrix(call.module)
            depths.append(depth)
        usable = [
            number
            for number, call in enumerate(self.calls)
            if depths[number] and self.times_called[call.module] == 1 and self.users[call.node]
        ]
        if not usable:
            return ""
        # At one depth the latest call goes first, since it comes after the activation function.
        usable.sort(key=lambda number: (abs(depths[number] - depth * share), -number))
        ranked = [self.calls[number] for number in usable]
        return next(filter(self.is_bottleneck, ranked), ranked[0]).name
