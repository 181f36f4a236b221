"""A user's function that makes a network: `nets.py:build` or `package.module:function`."""

import inspect
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import nn

from pubdef.artifacts import remove
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.hubs.redaction import NotCopiedError, redacted
from pubdef.inputs.models.checkpoints import load_state, read_weights
from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import package_root
from pubdef.user_code import blaming, imported, parse
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.copying import on_one_device
from pubdef_core.provenance import digest, file_digest

CODE = "code"
"""The subfolder of a saved model that holds the copy of its Python files."""
Maker = Callable[[Path, str], tuple[nn.Module, list[Path]]]
"""From a file and a name in it to the network, and the files that it used."""


def call(origin: Path | str, function: str, **arguments: Any) -> tuple[nn.Module, list[Path]]:
    """Call a function that makes a network. Also returns the files beside it that it used."""
    with imported(origin, function) as (make, files), blaming(f"Calling {function} of {origin}"):
        network = make(**arguments)
    if not isinstance(network, nn.Module):
        raise PubDefError(
            f"{function} of {origin} must return an nn.Module, not {type(network).__name__}. "
            "A function that classifies images goes under 'predict'."
        )
    used = []
    if isinstance(origin, Path):
        used = sorted({origin, *files})
    return on_one_device(network).cpu(), used


def build(config: ModelConfig, folder: Path) -> nn.Module:
    options = config.options
    # A file that could not be copied has an absolute path, which the join keeps.
    origin = options.get("module") or (folder / CODE / options["file"]).resolve()
    return call(origin, options["function"])[0]


def _outline(network: nn.Module) -> list[tuple[str, dict[str, Any]]]:
    """Each layer's class, and its settings that are numbers."""
    outline = []
    for layer in network.modules():
        numbers = {key: repr(value) for key, value in vars(layer).items() if isinstance(value, int | float)}
        outline.append((type(layer).__name__, numbers))
    return outline


def _require_alike(make: Maker, copy: Path, function: str, network: nn.Module) -> None:
    """Raise NotCopiedError unless the `copy` of the code builds the same layers as `network` has."""
    try:
        again = make(copy, function)[0]
    except PubDefError:
        raise NotCopiedError("needs the files around it") from None
    if _outline(again) != _outline(network):
        raise NotCopiedError("builds another network away from the files around it")


def from_file(file: Path, function: str, copies: Path, make: Maker = call) -> Published:
    """Build the network, and copy the code that it needs to `copies` if it works there and has no secret."""
    environment = dict(os.environ)
    network, used = make(file, function)
    root = package_root(file)
    place = file.relative_to(root)
    remove(copies)
    try:
        sources = {source.relative_to(root): source.read_bytes() for source in used}
        for name, text in redacted(sources, function).items():
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            (copies / name).write_text(text, encoding="utf-8")
        with patch.dict(os.environ, environment, clear=True):  # As a later job finds it.
            _require_alike(make, copies / place, function, network)
    except NotCopiedError as cause:
        message = "%s %s, so it is not copied and must stay in place for the saved model to open."
        logging.getLogger(__name__).warning(message, file, cause)
        remove(copies)
        place = file
    code = digest([file_digest(source) for source in used])
    return Published(network, {"file": place.as_posix(), "function": function, "code": code})


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    origin, function = parse(str(spec.factory))
    if isinstance(origin, Path):
        if not origin.is_file():
            raise PubDefError(f"'factory' names {origin}, and there is no such file.")
        model = from_file(origin, function, (folder / CODE).resolve())
    else:
        network = call(origin, function)[0]
        code = file_digest(Path(inspect.getfile(sys.modules[origin])))
        model = Published(network, {"module": origin, "function": function, "code": code})
    if spec.weights:
        state, file = read_weights(spec)
        load_state(model.network, state, file)
        model.files = [file]
    return model
