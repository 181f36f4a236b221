"""Measure and harden image classifiers against transfer attacks from public models.

The names in `__all__` are the stable public surface. Anything in a submodule may change between releases.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pubdef_core.errors import PubDefError

if TYPE_CHECKING:
    from pubdef.audit.api import audit
    from pubdef.inputs.models.folder import load_model
    from pubdef_core.attacks.api import attack
    from pubdef_core.data.stores import load_attack
    from pubdef_core.evaluation.game import solve_game

__all__ = ["PubDefError", "attack", "audit", "load_attack", "load_model", "solve_game"]
__version__ = "0.1.0"

# Both libraries report their use to their makers, and read these when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Each is imported on first use, so that importing this package does not import torch.
_HOMES = {
    "attack": "pubdef_core.attacks.api",
    "audit": "pubdef.audit.api",
    "load_attack": "pubdef_core.data.stores",
    "load_model": "pubdef.inputs.models.folder",
    "solve_game": "pubdef_core.evaluation.game",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
