"""The architectures that a study can name."""

from typing import Annotated

from pydantic import AfterValidator

from pubdef_core.errors import suggest
from pubdef_core.models.architectures.table import ARCHITECTURES, TIMM_PREFIX, is_own


def _check(name: str) -> str:
    if name not in ARCHITECTURES and not name.startswith(TIMM_PREFIX) and not is_own(name):
        raise ValueError(
            f"unknown architecture '{name}'. {suggest(name, ARCHITECTURES)} "
            "Any timm model works as timm/NAME, and your own as FILE.py:NAME"
        )
    return name


def _refuse_own(name: str) -> str:
    if is_own(name):
        raise ValueError("a network of your own needs 'train' to be trained here, or 'factory' to be loaded")
    return name


TrainedArchitecture = Annotated[str, AfterValidator(_check)]
Architecture = Annotated[TrainedArchitecture, AfterValidator(_refuse_own)]
"""The architecture of a ready-made model, which cannot be a user's file."""
