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
    name: str
    module: nn.Module
    source: Any
    """The autograd node that made the module's first input."""
    node: Any
    """The autograd node that made its output."""
    size: int
    """Values in its output for one image."""


def first_tensor(value: Any) -> Tensor | None:
    """Transformer blocks return a tuple that begins with the hidden state."""
    value = value[0] if isinstance(value, tuple | list) and value else value
    return value if isinstance(value, Tensor) else None


class Trace:
    """Works on models that `torch.fx` cannot follow, because it watches a real pass."""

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
            source, tensor = sources.pop(), first_tensor(output)
            if tensor is not None:
                self.calls.append(
                    Call(names[module], module, source, tensor.grad_fn, tensor.numel() // len(images))
                )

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

    def nodes(self, without: Any = None) -> set[Any]:
        """The autograd nodes that the logits reach without passing through `without`."""
        seen, stack = set(), [getattr(self.logits, "grad_fn", None)]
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
        return (
            None if isinstance(reached, Tensor) else "autograd does not lead from its answers to the images"
        )

    def is_bottleneck(self, call: Call) -> bool:
        """Whether everything that the logits know of the image passes through this output."""
        return not any(type(node).__name__ == "AccumulateGrad" for node in self.nodes(without=call.node))

    @property
    def activations(self) -> int:
        """Values that convolutions and dense layers produce for one image."""
        return sum(call.size for call in self.calls if isinstance(call.module, nn.Conv2d | nn.Linear))

    def feature_layer(self, share: float = 0.25) -> str:
        """The bottleneck nearest to a `share` of the depth, taken after its activation function."""
        depth, depths = 0, []
        for call in self.calls:
            depth += next(call.module.children(), None) is None and any(
                p.ndim > 1 for p in call.module.parameters()
            )
            depths.append(depth)
        usable = [
            (abs(reached - depth * share), -order, call)
            for order, (call, reached) in enumerate(zip(self.calls, depths, strict=True))
            if reached and self.times_called[call.module] == 1 and self.users[call.node]
        ]
        ranked = [call for *_, call in sorted(usable, key=lambda entry: entry[:2])]
        return next(
            (call.name for call in ranked if self.is_bottleneck(call)), ranked[0].name if ranked else ""
        )
