"""Choosing a device and a precision, seeding, and splitting batches that do not fit in memory."""

import math
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pubdef_core.errors import PubDefError

T = TypeVar("T")
DEVICE_VARIABLE = "PUBDEF_DEVICE"
PIECES_VARIABLE = "PUBDEF_PIECES"
SPLIT_AND_RESTART = 75
"""A torchrun worker's exit status when its part of a batch does not fit. All of them must split alike."""
_REDUCED = ("tf32", "bf16")
_NO_MEMORY = (
    "can't allocate memory",
    "out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "was unable to find an engine",
)
"""Signs of a lack of memory, for which TorchScript, CUDA and the CPU's allocator raise a RuntimeError."""


def keep_freed_memory() -> None:
    """Have glibc keep a batch's memory for the next batch. Faulting it in anew can take a fifth of the time.

    It keeps twice the largest block that was ever freed, counting blocks of up to 32 MB (see mallopt(3)).
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def gpu_problem() -> str | None:
    """Return why torch cannot compute on a GPU here, or None. A build may see one that it has no code for."""
    if not torch.cuda.is_available():
        return "torch finds no GPU here"
    try:
        torch.ones(2, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return f"torch cannot use the GPU here ({str(error).splitlines()[0]})"
    return None


def job_device() -> torch.device:
    """Choose the device that PUBDEF_DEVICE asks for, and tune torch for it in this whole process."""
    wanted = os.environ.get(DEVICE_VARIABLE, "auto")
    if wanted != "cpu":
        problem = gpu_problem()
        if not problem:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            return torch.device("cuda", torch.cuda.current_device())
        if wanted == "cuda":
            raise PubDefError(
                f"device: cuda was asked for, and {problem}. Run where there is a GPU that this build of "
                "torch supports, or accept the CPU's speed with --config device=cpu."
            )
        if os.environ.get("CUDA_VISIBLE_DEVICES"):  # A cluster sets it for a process that was given a GPU.
            print(f"Warning: {problem}, so this job runs on the CPU.", file=sys.stderr)
    torch.set_flush_denormal(True)  # Confident models produce denormals, which are slow and change nothing.
    keep_freed_memory()
    return torch.device("cpu")


def _precision_switches() -> list[Any]:
    """List torch's backends that have an `fp32_precision`, each before those that inherit from it."""
    backends: Any = torch.backends
    cuda = [backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    cpu = [backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul]
    return [backends, *cuda, *cpu]


def _restore_precision(switch: Any, precision: str) -> None:
    """Put a switch back. torch does not say whether its value was inherited, so inheriting is tried first."""
    if switch.fp32_precision != precision:
        switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def _turn_off_older_switches(undo: ExitStack) -> None:
    """Turn TF32 off in torch's older settings, which must agree with `fp32_precision` or torch raises.

    `cudnn.flags()` and the compiler read them. If the caller's differ already, they are left alone.
    """
    with suppress(RuntimeError):
        if torch.backends.cudnn.allow_tf32:
            torch.backends.cudnn.allow_tf32 = False
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
        if matmul != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, matmul)


@contextmanager
def exact_float32(exact: bool = True) -> Iterator[None]:
    """Turn TF32 off for the block. cuDNN uses it by default, and a caller may have turned it on elsewhere.

    TF32's rounding is enough to undo an attack that stops on the decision boundary.
    """
    if not exact:
        yield
        return
    switches = _precision_switches()
    with ExitStack() as undo:
        for switch in reversed(switches):
            undo.callback(_restore_precision, switch, switch.fp32_precision)
        _turn_off_older_switches(undo)
        for switch in switches:
            if switch.fp32_precision in _REDUCED:
                switch.fp32_precision = "ieee"
        yield


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def reduced_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Choose bfloat16 if it is asked for, or under `auto` if the hardware has it. Else choose float32."""
    if precision == "bfloat16" or (precision == "auto" and _has_bfloat16(device)):
        return torch.bfloat16
    return torch.float32


def _cuda_or_cpu(device: torch.device) -> str:
    """The meta device has no autocast and no generator, so it uses the CPU's."""
    return "cuda" if device.type == "cuda" else "cpu"


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype == torch.bfloat16
    # A weight cast under no_grad, as an inner attack does, must not be reused for the training pass.
    return torch.autocast(_cuda_or_cpu(device), torch.bfloat16, enabled=enabled, cache_enabled=False)


def generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator(_cuda_or_cpu(device)).manual_seed(seed)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return not isinstance(error, PubDefError) and any(sign in str(error) for sign in _NO_MEMORY)


def too_large(error: BaseException) -> PubDefError:
    """The error for an image that does not fit. It quotes torch, whose message may have another cause."""
    return PubDefError(f"One image does not fit in memory. Use a device with more. The error was: {error}")


class Batcher:
    """Runs work over rows in batches, and halves the batch for good when one does not fit."""

    def __init__(self, size: int) -> None:
        self.size = max(1, size)

    def map(self, work: Callable[[slice], T], rows: int, copies: int = 1) -> list[T]:
        """Call `work` on slices that cover `rows` rows. Each row takes the memory of `copies` images."""
        results: list[T] = []
        start = 0
        while start < rows:
            # Equal batches: a short last one would cost as much set-up as a full one.
            batches = math.ceil((rows - start) / max(1, self.size // copies))
            count = math.ceil((rows - start) / batches)
            try:
                results.append(work(slice(start, start + count)))
                start += count
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if count == 1:
                    raise too_large(error) from error
                self.size = count * copies // 2
        return results


def to_float(images: Tensor | np.ndarray, device: torch.device | None = None) -> Tensor:
    """Scale pixels from 0..255 to [0, 1]. They move to the device as bytes, and become floats there."""
    return torch.as_tensor(images, device=device) / 255


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's, NumPy's and Python's generators for the block, and then put them back as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
