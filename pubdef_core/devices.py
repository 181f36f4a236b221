"""Which device and precision a job uses, and what it does when a batch does not fit."""

import os
from collections.abc import Callable
from typing import TypeVar

import torch

from pubdef_core.errors import PubDefError

T = TypeVar("T")
DEVICE_VARIABLE = "PUBDEF_DEVICE"
PIECES_VARIABLE = "PUBDEF_PIECES"
SPLIT_AND_RESTART = 75
"""A torchrun worker's exit status when its part of a batch does not fit. All of them must split alike."""
_NO_MEMORY = (
    "can't allocate memory",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "was unable to find an engine",
)
"""The CPU's allocator, CUDA and its libraries raise a plain RuntimeError."""


def keep_freed_memory() -> None:
    """Have glibc keep a batch's memory for the next batch. Faulting it in anew can take a fifth of the time.

    It keeps twice the largest block that was ever freed, counting blocks of up to 32 MB (see mallopt(3)).
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def job_device() -> torch.device:
    """The device that the workflow asked for. Only jobs call this, so it may change torch's settings."""
    wanted = os.environ.get(DEVICE_VARIABLE, "auto")
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        torch.set_flush_denormal(True)  # Confident models breed denormals, which are slow and carry nothing.
        keep_freed_memory()
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise PubDefError(
            "device: cuda was asked for, and torch finds no GPU here. "
            "Run where there is one, or accept the CPU's speed with --config device=cpu."
        )
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda", torch.cuda.current_device())


def reduced_dtype(device: torch.device, precision: str) -> torch.dtype:
    """bfloat16 where it is asked for, or where the hardware has it. Emulated, it is slower than float32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    kind = "cuda" if device.type == "cuda" else "cpu"
    # A weight cast under no_grad, as an inner attack does, must not be reused for the training pass.
    return torch.autocast(kind, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator("cuda" if device.type == "cuda" else "cpu").manual_seed(seed)


def is_out_of_memory(error: BaseException) -> bool:
    signs = (sign in str(error) for sign in _NO_MEMORY if not isinstance(error, PubDefError))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(signs)


def too_large(error: BaseException) -> PubDefError:
    """Some of those signs have other causes too, so the text is kept."""
    return PubDefError(f"One image does not fit in memory. Use a device with more. The error was: {error}")


class Batcher:
    """Runs work over rows in batches, and halves the batch for good when one does not fit."""

    def __init__(self, size: int) -> None:
        self.size = max(1, size)

    def map(self, work: Callable[[slice], T], rows: int, copies: int = 1) -> list[T]:
        """Each row stands for `copies` images."""
        results: list[T] = []
        start = 0
        while start < rows:
            # Equal batches: a short last one would cost as much set-up as a full one.
            batches = -(-(rows - start) // max(1, self.size // copies))
            count = -(-(rows - start) // batches)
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
