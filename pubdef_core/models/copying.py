"""A copy of someone's model that we may change, and that still works."""

import copy

import torch
from torch import Tensor, nn

from pubdef_core.devices import is_out_of_memory
from pubdef_core.errors import PubDefError
from pubdef_core.models.convention import Convention, discover, eval_mode


def _can_copy(value: object) -> bool:
    try:
        copy.deepcopy(value)
    except Exception:  # Whatever its own pickling raises.
        return False
    return True


def on_one_device(model: nn.Module) -> nn.Module:
    """Take its devices from every DataParallel, which then just calls its module, wherever that is."""
    for part in model.modules():
        if isinstance(part, nn.DataParallel):
            part.device_ids = []
    return model


def is_quantised(model: nn.Module) -> bool:
    """Whether it has quantised layers. They have CPU kernels only, and on CUDA some crash the process."""
    if isinstance(model, torch.jit.ScriptModule):
        return any(name.startswith("quantized::") for name in torch.jit.export_opnames(model))
    return ".quantized" in type(model).__module__ or any(map(is_quantised, model.children()))


@torch.no_grad()  # Or the copies of a TorchScript module's weights would count as computed.
def plain_copy(model: nn.Module, device: torch.device, *, as_float: bool = True) -> nn.Module:
    """Copy a model in eval mode, without weight gradients. What cannot be copied, like a lock, is shared."""
    held = [value for module in model.modules() for key, value in vars(module).items() if key != "_modules"]
    # deepcopy refuses tensors that were computed, such as those that weight_norm keeps.
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    try:
        clone = copy.deepcopy(model, dict(computed))
    except Exception:
        clone = copy.deepcopy(model, {id(value): value for value in held if not _can_copy(value)} | computed)
    clone = on_one_device(eval_mode(clone)).to(device)
    for part in clone.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has a backward pass only in train mode.
            part.training = True
            part.dropout = 0.0
    for parameter in clone.parameters():
        parameter.requires_grad_(False)
        parameter.grad = None
    if as_float:
        return clone.float()
    return clone


class WorkingCopy:
    """A copy of a model in the first form that runs: in float32, in its own types, or in those on the CPU."""

    def __init__(self, model: nn.Module, example: Tensor, usual: int | None = None) -> None:
        self._original = model
        cpu = torch.device("cpu")
        first = example.device
        if first != cpu and is_quantised(model):
            first = cpu
        errors = []
        for device, as_float in dict.fromkeys([(first, True), (first, False), (cpu, False)]):
            self.device = device
            self.as_float = as_float
            try:
                self.model = self.fresh()
                self.convention: Convention | None = discover(self.model, example.to(device), usual=usual)
                return
            except Exception as error:  # It is someone else's code.
                if is_out_of_memory(error):
                    raise
                errors.append(error)
        cause = errors[1]  # That of the model in its own types, as it was given.
        if isinstance(cause, PubDefError):
            raise cause
        raise PubDefError(f"The model cannot be copied: {type(cause).__name__}: {cause}.") from cause

    def fresh(self) -> nn.Module:
        return plain_copy(self._original, self.device, as_float=self.as_float)
