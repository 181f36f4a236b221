"""A timm model: a registered name such as `resnet18.a1_in1k`, or a Hugging Face repository `owner/name`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from pubdef.downloads import snapshot
from pubdef.inputs.data.transforms import registered, saved_config, timm_name
from pubdef.inputs.hubs.published import NATIVE, Published, commit_of
from pubdef.inputs.models.checkpoints import State, load_state, read_weights, saved_shape, supervised_loading
from pubdef.inputs.models.labels import Classes
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.models.classifier import ModelConfig, Preprocessing

Config = dict[str, Any]


def _create(options: Config, pretrained: bool = False, **config: Any) -> nn.Module:
    overlay = options["config"] | config
    return timm.create_model(
        options["name"], pretrained, pretrained_cfg_overlay=overlay, **options["arguments"]
    )


def build(model_config: ModelConfig, folder: Path) -> nn.Module:
    return _create(model_config.options)


def _repository(folder: Path) -> tuple[str, Config, Config]:
    """Read a repository's config.json: the architecture's name, its arguments and its pretrained config."""
    saved = saved_config(folder)
    name = saved["architecture"]
    known = {field.name for field in fields(timm.models.PretrainedCfg)}
    config = {key: value for key, value in (saved.get("pretrained_cfg", {}) | saved).items() if key in known}
    arguments = saved.get("model_args", {}) | {key: saved[key] for key in ("global_pool",) if key in saved}
    return name, arguments, registered(name) | {"label_offset": None} | config


def _classes(config: Config) -> Classes:
    names = config.get("label_names")
    if names:
        if isinstance(names, dict):
            names = names.values()
        return [str(name) for name in names]
    subset = infer_imagenet_subset(config)
    if subset is None:
        return None
    if subset == "imagenet-1k":
        return "imagenet"
    info = ImageNetInfo(subset)
    return [f"{synset}, {info.label_name_to_description(synset, True)}" for synset in info.label_names()]


def _saved_classes(state: State, config: Config) -> int:
    """How many outputs the checkpoint's head has, which fine-tuning may have changed."""
    head = config["classifier"]
    if not isinstance(head, str):
        head = head[0]
    shape = saved_shape(state, f"{head}.weight")
    if shape:
        return shape[0]
    return config["num_classes"]


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    name = timm_name(spec)
    saved = None
    files: list[Path] = []
    arguments: Config = {}
    if "/" in name:
        saved, files = snapshot(name, spec.revision)
        name, arguments, config = _repository(saved)
    else:
        config = registered(name)
        if config.get("hf_hub_id") and not spec.weights and not config.get("hf_hub_filename"):
            _, files = snapshot(config["hf_hub_id"], spec.revision)

    if spec.input_size:
        config["input_size"] = (config["input_size"][0], *spec.input_size)
    channels, *size = config["input_size"]
    arguments |= {"num_classes": config["num_classes"], "in_chans": channels}
    shape = {"input_size": [channels, *size], "fixed_input_size": config["fixed_input_size"]}
    options: Config = {"name": name, "arguments": arguments, "config": shape}

    classes = None
    if spec.weights:
        state, file = read_weights(spec)
        arguments["num_classes"] = _saved_classes(state, config)
        network = _create(options)
        load_state(network, state, file)
        files = [file]
    else:
        network, files = _pretrained(options, config, files, spec)
        classes = _classes(config)

    if not spec.adapt:
        own = saved_config(saved) if saved else _description(options, config)
        write_json(folder / NATIVE / "config.json", own | {"num_classes": arguments["num_classes"]})
    revision = None
    if files:
        revision = commit_of(files[0].parent)
    return Published(network, options, Preprocessing(channels=channels), classes, files, revision)


def _description(options: Config, config: Config) -> Config:
    """A config.json for a model that was given by its name, and so has none."""
    kept = ("input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    keys = {key: config[key] for key in (*kept, "first_conv", "classifier") if key in config}
    return {"architecture": options["name"].partition(".")[0], "pretrained_cfg": keys}


def _pretrained(
    options: Config, config: Config, files: list[Path], spec: ModelSpec
) -> tuple[nn.Module, list[Path]]:
    """Have timm load the weights, since it knows their older keys. Also returns the files that it read."""
    overlay = {key: config.get(key) for key in ("num_classes", "label_offset")}
    if files:
        overlay |= {"file": str(files[0]), "custom_load": False}
    try:
        with supervised_loading(spec.trust_pickle) as read:
            return _create(options, pretrained=True, **overlay), files or read
    except (RuntimeError, OSError) as error:
        raise PubDefError(f"timm could not load it: {str(error)[:300]} You can give 'weights'.") from error
