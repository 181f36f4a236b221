"""A model in the form that its owner gave it: a folder of timm's or transformers', or a factory's weights."""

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
    """Our wrapper would put its own prefix on every key."""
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
    """In timm's words, where the study ran the model otherwise than the folder says."""
    steps, task = model.config.preprocessing, model.task
    own = transform_of(ModelSpec.model_validate({model.config.hub: str(folder)}), task.shape[1:])
    if not own:
        return {}
    channels, found = len(own.mean), dict[str, Any]()
    for key, ours, theirs in (("mean", steps.mean or [0], own.mean), ("std", steps.std or [1], own.std)):
        if not np.allclose(ours, theirs, atol=1e-5):
            found[key] = np.broadcast_to(ours, channels).tolist()
    size, way = model.preprocess(torch.zeros(1, *task.shape)).shape[2:], task.decoding or DEFAULT
    read_by_it = task.shape[1:] == own.size and own.decoding.settings().items() <= way.settings().items()
    if not read_by_it and (size != own.size or task.shape[1:] == own.size):
        way = with_defaults(way, task.shape)
        mode = "center" if way.crop == "centre" else "squash"
        found |= {"input_size": [channels, *size], "crop_pct": way.crop_share, "crop_mode": mode}
        # timm has no name for an interpolation that is not Pillow's, so that goes into the warning.
        found["interpolation" if way.interpolation != ALIASED else "resizing"] = way.interpolation
        found |= {"test_input_size": None, "test_crop_pct": None}
    return found | ({"bgr": steps.bgr} if steps.bgr != own.bgr else {})


def write_native(model: SingleModel, saved: Path, folder: Path) -> None:
    """Nothing is written for a model of another origin, or for one that was given a new head."""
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
        config, outputs = saved_config(folder), model.config.outputs or range(len(model.classes))
        if config["num_classes"] == len(outputs) and not config.get("label_names"):
            config["label_names"] = [model.classes[number] for number in np.argsort(outputs)]
        sayable = [key for key in changed if key not in ("bgr", "resizing")]
        config.get("pretrained_cfg", config).update({key: changed.pop(key) for key in sayable})
        write_json(folder / "config.json", config)
    if changed:
        message = "%s/ has the preprocessing that the model came with, and the study used %s. Serve it so."
        logging.getLogger(__name__).warning(message, NATIVE, changed)
