"""A private, fast copy of a model, for predictions and input gradients."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.devices import Batcher, autocast, keep_freed_memory
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import Single
from pubdef_core.models.memory_format import keep_gradients_channels_last
from pubdef_core.models.packed import PackedConv, can_pack
from pubdef_core.models.tracing import Trace

BATCH_BYTES = {"cpu": 32 << 20, "cuda": 3 << 30}
"""Activations of one batch. On a CPU, `keep_freed_memory` must cover them; on a GPU they fill the chip."""


class Affine(nn.Module):
    """Batch norm in eval mode, where there is no convolution to fold it into."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale.view(1, -1, 1, 1), shift.view(1, -1, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


class Float32Linear(nn.Linear):
    """The last layer keeps its precision: bfloat16 logits tie, and APGD compares them."""

    def forward(self, input: Tensor) -> Tensor:
        with autocast(input.device, torch.float32):
            return F.linear(input.float(), self.weight, self.bias)


def plain_copy(model: nn.Module, device: torch.device) -> nn.Module:
    # deepcopy refuses tensors that were computed, such as those that weight_norm keeps.
    held = (value for module in model.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    clone = copy.deepcopy(model, computed).eval().to(device).float()
    for parameter in clone.parameters():
        parameter.requires_grad_(False).grad = None
    return clone


def _is_plain(module: nn.Module, *kinds: type) -> bool:
    """A subclass or a hook may change what a layer computes."""
    return type(module) in kinds and not module._forward_hooks and not module._forward_pre_hooks


def _fold_batch_norms(root: nn.Module, trace: Trace, dtype: torch.dtype) -> None:
    convolutions = {call.node: call.module for call in trace.calls if _is_plain(call.module, nn.Conv2d)}
    for call in trace.calls:
        norm = call.module
        with_activation = type(norm).__name__ == "BatchNormAct2d"  # timm's
        if not isinstance(norm, nn.BatchNorm2d) or trace.times_called[norm] > 1:
            continue
        if (
            norm.running_var is None
            or norm.running_mean is None
            or not (with_activation or _is_plain(norm, nn.BatchNorm2d))
        ):
            continue
        scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        shift = (norm.bias if norm.affine else 0) - norm.running_mean * scale
        conv = convolutions.get(call.source) if call.source else None
        stand_in: nn.Module = nn.Identity()
        if isinstance(conv, nn.Conv2d) and trace.times_called[conv] == 1 and trace.users[call.source] == 1:
            conv.weight = nn.Parameter(conv.weight * scale.view(-1, 1, 1, 1), requires_grad=False)
            conv.bias = nn.Parameter(
                shift if conv.bias is None else shift + conv.bias * scale, requires_grad=False
            )
        else:
            stand_in = Affine(scale.to(dtype), shift.to(dtype))
        _replace(
            root, norm, nn.Sequential(stand_in, norm.get_submodule("act")) if with_activation else stand_in
        )


def _replace(root: nn.Module, old: nn.Module, new: nn.Module) -> None:
    for parent in list(root.modules()):
        for name, child in parent._modules.items():
            if child is old:
                parent._modules[name] = new


def _convert_layers(root: nn.Module, trace: Trace, dtype: torch.dtype) -> None:
    layers = [call.module for call in trace.calls if _is_plain(call.module, nn.Conv2d, nn.Linear)]
    for layer in dict.fromkeys(layers):
        if isinstance(layer, nn.Linear) and layer is layers[-1]:
            layer.__class__ = Float32Linear
        elif isinstance(layer, nn.Conv2d) and can_pack(layer, dtype):
            _replace(root, layer, PackedConv(layer, dtype))
        else:
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


class Frozen(nn.Module):
    """Eval mode, no weight gradients, batch norm folded, channels-last, and `dtype` inside.

    Pixels and logits stay float32. Layers keep their names under `model`. Where the rewritten model
    does not reproduce the original's logits on `example`, an unchanged float32 copy serves instead.
    """

    def __init__(
        self, model: nn.Module, example: Tensor, dtype: torch.dtype, *, rewrite: bool = True
    ) -> None:
        super().__init__()
        keep_freed_memory()
        self.model = plain_copy(model, example.device)
        self.dtype, self.rewritten = torch.float32, False
        trace = Trace(self.model, example)
        if not isinstance(trace.logits, Tensor) or trace.logits.ndim != 2 or trace.logits.shape[1] < 2:
            raise PubDefError(
                "The model must return one tensor of logits, (images, classes), for 2 classes or more."
            )
        self.classes: int = trace.logits.shape[1]
        self.activations = max(trace.activations, 64 * example[0].numel() * (not trace.activations))
        self._feature_layer = trace.feature_layer()
        if rewrite and not self._rewrite(trace, example, dtype):
            self.model = plain_copy(model, example.device)
            self.dtype, self.rewritten = torch.float32, False
        room = BATCH_BYTES.get(example.device.type, BATCH_BYTES["cpu"]) // (
            self.activations * self.dtype.itemsize
        )
        self.batcher = Batcher(min(max(room, 4), 8192))

    def _rewrite(self, trace: Trace, example: Tensor, dtype: torch.dtype) -> bool:
        _fold_batch_norms(self.model, trace, dtype)
        _convert_layers(self.model, trace, dtype)
        keep_gradients_channels_last(self.model, example.device)
        self.dtype, self.rewritten = dtype, True
        try:
            error = self(example) - trace.logits.detach()
        except (RuntimeError, AttributeError):  # Such as a `view` that channels-last does not allow.
            return False
        tolerance = 0.2 if dtype == torch.bfloat16 else 0.01
        return example.is_meta or bool(error.norm() <= tolerance * trace.logits.detach().norm() + 1e-6)

    def feature_layer(self, name: str | None) -> nn.Module:
        """The layer that the attack names, else the one that the model names, else our own choice."""
        network = self.model
        if isinstance(self.model, Single) and (name := name or self.model.blueprint.layer):
            network = self.model.network
        try:
            return network.get_submodule(name or self._feature_layer)
        except AttributeError:
            raise PubDefError(f"layer: the model has no layer '{name}'.") from None

    def forward(self, x: Tensor) -> Tensor:
        if self.rewritten:
            x = x.contiguous(memory_format=torch.channels_last)
        with autocast(x.device, self.dtype):
            return self.model(x).float()

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self.batcher.map(lambda rows: self(x[rows]), len(x)))
