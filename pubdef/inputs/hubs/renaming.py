"""Converts the keys of transformers models, whose layers are renamed from one release to another.

We store the form that `save_pretrained` writes, since every later `from_pretrained` can convert that.
This module imports transformers only if the network has already done so.
"""

import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor, nn


def _library_models(network: nn.Module) -> dict[str, Any]:
    """The outermost transformers models in a network, by the prefix of their keys."""
    if "transformers" not in sys.modules:
        return {}
    from transformers import PreTrainedModel

    found: dict[str, Any] = {}
    for name, module in network.named_modules():
        if isinstance(module, PreTrainedModel) and not name.startswith(tuple(found)):
            prefix = f"{name}." if name else ""
            found[prefix] = module
    return found


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers import logging

    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _outside(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if not key.startswith(prefix)}


def as_published(network: nn.Module, state: dict[str, Tensor], scratch: Path) -> dict[str, Tensor]:
    """The network's `state`, with each transformers model's part as that library saves it."""
    for prefix, model in _library_models(network).items():
        state = _outside(state, prefix)
        with tempfile.TemporaryDirectory(dir=scratch) as saved, _quietly():
            model.save_pretrained(saved)
            for file in Path(saved).glob("*.safetensors"):
                state |= {prefix + key: value for key, value in load(file.read_bytes()).items()}
    return state


def _converted(model: Any, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Have transformers rename the `stored` weights to the keys that `model` has."""
    with _quietly():
        loaded, report = type(model).from_pretrained(
            None,
            config=model.config,
            state_dict=dict(stored),
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    # The library fills these at random. A head that the owner replaced is among them, and keeps its name.
    unfilled = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    known = stored | {key: value for key, value in loaded.state_dict().items() if key not in unfilled}
    return {key: known[key] for key in model.state_dict() if key in known}


def as_installed(network: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A stored `state`, with each transformers model's part under the installed release's names."""
    for prefix, model in _library_models(network).items():
        stored = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        converted = {prefix + key: value for key, value in _converted(model, stored).items()}
        state = _outside(state, prefix) | converted
    return state


def installed_layer(network: nn.Module, layer: str) -> str:
    """A layer's name in this network. Later releases call a ViT's `encoder.layer.N` just `layers.N`."""
    names = {name for name, _ in network.named_modules(remove_duplicate=False)}
    renamed = re.sub(r"encoder\.layer\b", "layers", layer)
    if layer not in names and renamed in names:
        return renamed
    return layer
