"""The state of an unfinished training job."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from pubdef_core.artifacts import replacing
from pubdef_core.errors import PubDefError

FILE = "checkpoint.pt"
_CHECKSUM = 32


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    """torch does not verify its files, so a SHA-256 goes in front."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with replacing(folder / FILE) as draft, draft.open("wb") as file:
        file.write(hashlib.sha256(buffer.getbuffer()).digest())
        file.write(buffer.getbuffer())


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / FILE).exists():
        return None
    content = memoryview(file.read_bytes())
    if hashlib.sha256(content[_CHECKSUM:]).digest() != content[:_CHECKSUM]:
        raise PubDefError(
            f"{file} is cut short or corrupted. Delete it and run again to train from the start."
        )
    return dict(torch.load(io.BytesIO(content[_CHECKSUM:]), map_location="cpu", weights_only=True))
