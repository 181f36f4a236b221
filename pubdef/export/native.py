"""Writes a model in the form that it came in: a folder for timm or transformers, or a factory's weights."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from pubdef.export.traces import without_origins
from pubdef.inputs.data.pixels import ALIASED, DEFAULT, with_defaults
from pubdef.inputs.data.transforms import saved_config, transform_of
from pubdef.inputs.hubs.published import NATIVE, Logits
from pubdef.inputs.models.folder import split_state
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.heads import HEAD


def _bare(model: SingleModel) -> Any:
    """The network without our wrapper, which would put its own prefix on every key."""
    network: nn.Module = model.network
    while isinstance(network, Logits):
        network = network.model
    return network


def weights(model: SingleModel) -> dict[str, Tensor]:
    tensors, rest = split_state(_bare(model))
    if rest or (not tensors and model.config.hub == "file"):
        raise PubDefError("This model's weights are quantised or hidden, so deploy it as it was given.")
    return tensors


def _overrides(model: SingleModel, folder: Path) -> dict[str, Any]:
    """The preprocessing that the study used, under timm's keys, where it differs from the folder's."""
    steps = model.config.preprocessing
    task = model.task
    own = transform_of(ModelSpec.model_validate({model.config.hub: str(folder)}), task.shape[1:])
    if not own:
        return {}
    channels = len(own.mean)
    found: dict[str, Any] = {}
    for key, ours, theirs in (("mean", steps.mean or [0], own.mean), ("std", steps.std or [1], own.std)):
        if not np.allclose(ours, theirs, atol=1e-5):
            found[key] = np.broadcast_to(ours, channels).tolist()

    size = model.preprocess(torch.zeros(1, *task.shape)).shape[2:]
    decoding = task.decoding or DEFAULT
    if task.shape[1:] == own.size:
        is_same_geometry = own.decoding.settings().items() <= decoding.settings().items()
    else:
        is_same_geometry = size == own.size
    if not is_same_geometry:
        decoding = with_defaults(decoding, task.shape)
        found["input_size"] = [channels, *size]
        found["crop_pct"] = decoding.crop_share
        found["crop_mode"] = "center" if decoding.crop == "centre" else "squash"
        if decoding.interpolation == ALIASED:  # timm has no name for it, so it goes into the warning.
            found["resizing"] = decoding.interpolation
        else:
            found["interpolation"] = decoding.interpolation
        found |= {"test_input_size": None, "test_crop_pct": None}

    if steps.bgr != own.bgr:
        found["bgr"] = steps.bgr
    return found


def write_native(model: SingleModel, saved: Path, folder: Path) -> None:
    """Write a folder that timm or transformers loads. Other models, and those with a new head, get none."""
    if not (saved / NATIVE).is_dir() or HEAD in model.config.options:
        return
    if model.config.hub == "timm":
        folder.mkdir()
        (folder / "model.safetensors").write_bytes(save(weights(model)))
    else:
        _bare(model).save_pretrained(folder)
    # The settings that the model came with take the place of those that the library has just written.
    for file in [*folder.glob("*.json"), *(saved / NATIVE).glob("*.json")]:
        write_json(folder / file.name, without_origins(json.loads(file.read_bytes())))
    changed = _overrides(model, folder.resolve())
    if model.config.hub == "timm":
        config = saved_config(folder)
        outputs = model.config.outputs or range(len(model.classes))
        if config["num_classes"] == len(outputs) and not config.get("label_names"):
            config["label_names"] = [model.classes[number] for number in np.argsort(outputs)]
        known_to_timm = [key for key in changed if key not in ("bgr", "resizing")]
        config.get("pretrained_cfg", config).update({key: changed.pop(key) for key in known_to_timm})
        write_json(folder / "config.json", config)
    if changed:
        message = (
            "%s/ has the preprocessing that the model came with, and the study used %s. "
            "Apply these settings when you serve it."
        )
        logging.getLogger(__name__).warning(message, NATIVE, changed)
