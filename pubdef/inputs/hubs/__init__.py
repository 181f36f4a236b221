"""One module per origin of models, named after its key in a study. Each offers two functions:

- `load(spec, task, folder) -> Published` may use the network, and puts in `folder` what `build` needs.
- `build(config, folder) -> nn.Module` makes the same network again, offline and without its weights.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from torch import nn

from pubdef.inputs.hubs.published import Logits
from pubdef.inputs.models.settings import HUBS
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.heads import HEAD, Headed

WRAPPED = "wrapped"
"""The option that marks a network whose logits must be picked out of its answer."""


def module(hub: str) -> ModuleType:
    """Import one hub's module. They are imported on demand, since each one's library is slow to load."""
    if hub not in HUBS:
        raise PubDefError(f"This PubDef has no loader for '{hub}' models. Upgrade PubDef.")
    return import_module(f"{__name__}.{hub}")


def build(config: ModelConfig, folder: Path) -> nn.Module:
    """The bare network of a saved model: preprocessed images in, a tensor of logits out."""
    network = module(config.hub).build(config, folder)
    head = config.options.get(HEAD)
    if head:
        return Headed(network, **head)
    if config.options.get(WRAPPED):
        return Logits(network, config.options.get("output"))
    return network
