"""A user's own architecture: a class or a function, as `FILE.py:NAME`."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pubdef.user_code import blaming, imported, parse
from pubdef_core.devices import seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.copying import on_one_device

Shape = tuple[int, int, int]


def _arguments(name: str, make: Any, shape: Shape, classes: int) -> dict[str, Any]:
    """The facts about the data that `make` has a parameter for, as keyword arguments."""
    offered = {"num_classes": classes, "in_channels": shape[0], "input_shape": tuple(shape)}
    signature = inspect.signature(make)
    given = {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise PubDefError(
            f"The architecture {name} cannot be called: {error}. PubDef passes only "
            f"{', '.join(offered)}, so any other parameter needs a default."
        ) from None
    return given


def _try_out(name: str, network: nn.Module, shape: Shape, classes: int) -> None:
    """Check that the network gives logits of the right shape. This also gives lazy layers their weights."""
    with blaming(f"Running {name} on images of shape {tuple(shape)}"), torch.no_grad():
        logits = network.eval()(torch.rand(2, *shape))
    network.train()
    if not isinstance(logits, Tensor) or logits.shape != (2, classes):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise PubDefError(
            f"For 2 images the architecture {name} must give logits of shape (2, {classes}), and it gives "
            f"{found}. With a parameter num_classes, it is told how many classes the data has."
        )
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise PubDefError(f"The architecture {name} has no weights to train.")


def own_network(name: str, shape: Shape, classes: int) -> tuple[nn.Module, list[Path]]:
    """A fresh network, whose weights follow from torch's generator, and the files that it took to make it."""
    origin, function = parse(name)
    file = Path(origin)
    if not file.is_file():
        raise PubDefError(f"'architecture' names {file}, and there is no such file.")
    # Drawn before the import. A file that seeds torch would otherwise make a pool's members all alike.
    seed = int(torch.randint(2**62, ()))
    with imported(file, function) as (make, files), seeded(seed, torch.device("cpu")):
        arguments = _arguments(name, make, shape, classes)
        with blaming(f"Calling {name}"):
            network = make(**arguments)
        if not isinstance(network, nn.Module):
            raise PubDefError(
                f"The architecture {name} must give an nn.Module, not {type(network).__name__}."
            )
        network = on_one_device(network).cpu()
        _try_out(name, network, shape, classes)
    return network, sorted({file, *files})
