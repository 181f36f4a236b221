"""A private, fast copy of a model, for predictions and input gradients."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.devices import Batcher, autocast, is_out_of_memory, keep_freed_memory, seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.convention import Convention
from pubdef_core.models.copying import WorkingCopy
from pubdef_core.models.tracing import Trace


def _convert_gradient(_: nn.Module, inputs: tuple[Any, ...]) -> None:
    x = next(iter(inputs), None)
    if isinstance(x, Tensor) and x.requires_grad and x.ndim == 4 and not x.is_contiguous():
        x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def keep_gradients_channels_last(model: nn.Module, device: torch.device) -> None:
    """Convert the gradient that a network's head hands back, which is channels-first whatever its input."""
    if device.type != "cpu":
        return
    for module in model.modules():
        if isinstance(module, nn.AdaptiveAvgPool2d | nn.Flatten):
            module.register_forward_pre_hook(_convert_gradient)


BATCH_BYTES = {"cpu": 32 << 20, "cuda": 3 << 30}
"""Activations of one batch. On a CPU, `keep_freed_memory` must cover them; on a GPU they fill the chip."""


class Affine(nn.Module):
    """Batch norm in eval mode, where there is no convolution to fold it into."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale = scale.view(1, -1, 1, 1)
        self.shift = shift.view(1, -1, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


class Float32Linear(nn.Linear):
    """A last layer that stays in float32, since bfloat16 logits tie and APGD compares them."""

    def forward(self, input: Tensor) -> Tensor:
        with autocast(input.device, torch.float32):
            return F.linear(input.float(), self.weight, self.bias)


def _is_plain(module: nn.Module, *kinds: type) -> bool:
    """Whether it is exactly one of these `kinds`. A subclass or a hook may change what a layer computes."""
    return type(module) in kinds and not module._forward_hooks and not module._forward_pre_hooks


def _scale_and_shift(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    scale = (variance + norm.eps).rsqrt()
    if not norm.affine:
        return scale, -mean * scale
    scale = scale * norm.weight
    return scale, norm.bias - mean * scale


def _fold_into(conv: nn.Conv2d, scale: Tensor, shift: Tensor) -> None:
    if conv.bias is not None:
        shift = shift + conv.bias * scale
    conv.weight = nn.Parameter(conv.weight * scale.view(-1, 1, 1, 1), requires_grad=False)
    conv.bias = nn.Parameter(shift, requires_grad=False)


def _fold_batch_norms(root: nn.Module, trace: Trace, dtype: torch.dtype) -> None:
    """Merge each batch norm into the convolution that feeds only it, or else replace it by an `Affine`."""
    convolutions = {call.node: call.module for call in trace.calls if _is_plain(call.module, nn.Conv2d)}
    for call in trace.calls:
        norm = call.module
        if not isinstance(norm, nn.BatchNorm2d) or trace.times_called[norm] > 1:
            continue
        if norm.running_mean is None or norm.running_var is None:
            continue
        with_activation = type(norm).__name__ == "BatchNormAct2d"  # timm's
        if not with_activation and not _is_plain(norm, nn.BatchNorm2d):
            continue
        scale, shift = _scale_and_shift(norm, norm.running_mean, norm.running_var)
        conv = call.source and convolutions.get(call.source)
        substitute: nn.Module = nn.Identity()
        if isinstance(conv, nn.Conv2d) and trace.times_called[conv] == 1 and trace.users[call.source] == 1:
            _fold_into(conv, scale, shift)
        else:
            substitute = Affine(scale.to(dtype), shift.to(dtype))
        if with_activation:
            substitute = nn.Sequential(substitute, norm.get_submodule("act"))
        _replace(root, norm, substitute)


def _replace(root: nn.Module, old: nn.Module, new: nn.Module) -> None:
    for parent in list(root.modules()):
        for name, child in parent._modules.items():
            if child is old:
                parent._modules[name] = new


def _convert_layers(trace: Trace, dtype: torch.dtype) -> None:
    layers = [call.module for call in trace.calls if _is_plain(call.module, nn.Conv2d, nn.Linear)]
    for layer in dict.fromkeys(layers):
        if isinstance(layer, nn.Linear) and layer is layers[-1]:
            layer.__class__ = Float32Linear
        else:
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


class InferenceCopy(nn.Module):
    """A copy of a model in eval mode, without weight gradients, with batch norm folded and `dtype` inside.

    Pixels and logits stay float32. Layers keep their names under `model`. Where the model cannot be traced,
    or the rewritten one does not reproduce its logits on `example`, an unchanged copy serves instead.
    `usual` is a batch size at which it is known to work, and `depth` is where feature attacks read it.
    With `scores` it ranks the classes exactly as the served answer does, and is not fit for attacks.
    """

    def __init__(
        self,
        model: nn.Module,
        example: Tensor,
        dtype: torch.dtype,
        *,
        rewrite: bool = True,
        usual: int | None = None,
        check_gradient: bool = False,
        depth: float | None = None,
        scores: bool = False,
    ) -> None:
        super().__init__()
        keep_freed_memory()
        self.dtype = torch.float32
        self.rewritten = False
        self._scores = scores
        self._depth = depth
        self._feature_layer = ""
        self.activations = 64 * example[0].numel()
        """Values that it computes for one image. This is a guess, unless a trace counts them."""
        self.no_gradient: str | None = None
        """Why it has no gradient. Only `check_gradient` finds every cause."""
        with seeded(0, example.device):
            working = WorkingCopy(model, example, usual)
            self.model = working.model
            self.convention = working.convention
            self.device = working.device
            self._choose_answers()
            trace = self._trace(example.to(self.device))
            if trace:
                if check_gradient:
                    self.no_gradient = trace.gradient_problem()
                self.classes: int = trace.logits.shape[1]
                self.activations = trace.activations or self.activations
                self._feature_layer = trace.feature_layer(depth or 0.25)
            else:
                with torch.no_grad():
                    self.classes = self(example).shape[1]
            if rewrite and trace and working.as_float and not self._rewrite(trace, example, dtype):
                self._start_over(working)
        room = BATCH_BYTES.get(self.device.type, BATCH_BYTES["cpu"])
        images = room // (self.activations * self.dtype.itemsize)
        self.batcher = Batcher(min(max(images, 4), 8192))

    def _start_over(self, working: WorkingCopy) -> None:
        """Replace a model whose rewriting failed by an unchanged copy."""
        self.model = working.fresh()
        self.dtype = torch.float32
        self.rewritten = False
        self._choose_answers()

    def train(self, mode: bool = True) -> Self:
        """Leave the layers in their modes, whatever another library asks."""
        self.training = mode
        return self

    def _choose_answers(self) -> None:
        for part in self.model.modules():
            if isinstance(part, SingleModel):
                part.gives = "scores" if self._scores else "logits"

    @property
    def conventions(self) -> list[Convention]:
        """Its own convention, and those of the Classifiers inside it."""
        inside = [part.config.convention for part in self.model.modules() if isinstance(part, SingleModel)]
        return [convention for convention in (self.convention, *inside) if convention]

    def _trace(self, example: Tensor) -> Trace | None:
        try:
            return Trace(self.model, example, self._run)
        except Exception as error:  # It has answered without autograd, so autograd is what it cannot take.
            if is_out_of_memory(error):
                raise
            self.no_gradient = f"{type(error).__name__}: {error}"
            return None

    def _rewrite(self, trace: Trace, example: Tensor, dtype: torch.dtype) -> bool:
        """Fold and convert the layers in place. Return whether the model still gives the traced logits."""
        self.dtype = dtype
        self.rewritten = True
        try:
            _fold_batch_norms(self.model, trace, dtype)
            _convert_layers(trace, dtype)
            keep_gradients_channels_last(self.model, example.device)
            error = self(example) - trace.logits.detach()
            self(torch.cat([example, example]))  # One image is contiguous in more ways than two are.
        except Exception:  # Such as a `view` that channels-last does not allow.
            return False
        tolerance = 0.2 if dtype == torch.bfloat16 else 0.01
        return example.is_meta or bool(error.norm() <= tolerance * trace.logits.detach().norm() + 1e-6)

    def feature_layer(self, name: str | None) -> nn.Module:
        """Return the layer that the attack names, else the one that the model names, else one by depth.

        The logits serve where no layer can be read: in a compiled program, or one with a set batch size.
        """
        network = self.model
        if isinstance(self.model, SingleModel):
            if not name and not self._depth:
                name = self.model.config.layer
            if name:
                network = self.model.network
        regroups = any(convention.regroups for convention in self.conventions)
        if not name and (regroups or not self._feature_layer):
            return self
        try:
            layer = network.get_submodule(name or self._feature_layer)
        except AttributeError:
            raise PubDefError(f"layer: the model has no layer '{name}'.") from None
        if regroups or isinstance(layer, torch.jit.ScriptModule):
            raise PubDefError(
                f"layer: '{name}' cannot be read in TorchScript, or with a set batch size. Remove 'layer'."
            )
        return layer

    def _run(self, x: Tensor) -> Tensor:
        if not self.convention:
            return self.model(x)
        if self._scores:
            return self.convention.scores(self.model, x)
        return self.convention.logits(self.model, x)

    def forward(self, x: Tensor) -> Tensor:
        layout = torch.channels_last if self.rewritten else torch.contiguous_format
        pixels = x.to(self.device).contiguous(memory_format=layout)
        if pixels is x:  # The model may change its input in place.
            pixels = x.clone()
        with autocast(self.device, self.dtype):
            return self._run(pixels).to(x.device, torch.float32)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self.batcher.map(lambda rows: self(x[rows]), len(x)))
