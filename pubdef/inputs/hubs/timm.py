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
from pubdef.inputs.models.checkpoints import load_state, read_weights, saved_shape, supervised_loading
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
    """The architecture, its arguments and the weights' description."""
    name = (saved := saved_config(folder))["architecture"]
    known = {field.name for field in fields(timm.models.PretrainedCfg)}
    config = {key: value for key, value in (saved.get("pretrained_cfg", {}) | saved).items() if key in known}
    arguments = saved.get("model_args", {}) | {key: saved[key] for key in ("global_pool",) if key in saved}
    return name, arguments, registered(name) | {"label_offset": None} | config


def _classes(config: Config) -> Classes:
    if names := config.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    if (subset := infer_imagenet_subset(config)) in (None, "imagenet-1k"):
        return "imagenet" if subset else None
    info = ImageNetInfo(subset)
    return [f"{synset}, {info.label_name_to_description(synset, True)}" for synset in info.label_names()]


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    name, saved = timm_name(spec), None
    files: list[Path] = []
    arguments: Config = {}
    if "/" in name:
        saved, files = snapshot(name, spec.revision)
        name, arguments, config = _repository(saved)
    elif (config := registered(name)).get("hf_hub_id") and not (
        spec.weights or config.get("hf_hub_filename")
    ):
        files = snapshot(config["hf_hub_id"], spec.revision)[1]
    if spec.input_size:
        config["input_size"] = (config["input_size"][0], *spec.input_size)
    channels, *size = config["input_size"]
    arguments |= {"num_classes": config["num_classes"], "in_chans": channels}
    shape = {"input_size": [channels, *size], "fixed_input_size": config["fixed_input_size"]}
    options: Config = {"name": name, "arguments": arguments, "config": shape}
    if spec.weights:
        state, file = read_weights(spec)
        head = config["classifier"] if isinstance(config["classifier"], str) else config["classifier"][0]
        arguments["num_classes"] = (saved_shape(state, f"{head}.weight") or [config["num_classes"]])[0]
        network, files = _create(options), [file]
        load_state(network, state, file)
    else:
        network, files = _pretrained(options, config, files, spec)
    if not spec.adapt:
        own = saved_config(saved) if saved else _description(options, config)
        write_json(folder / NATIVE / "config.json", own | {"num_classes": arguments["num_classes"]})
    revision, classes = (
        commit_of(files[0].parent) if files else None,
        None if spec.weights else _classes(config),
    )
    return Published(network, options, Preprocessing(channels=channels), classes, files, revision)


def _description(options: Config, config: Config) -> Config:
    """A config.json for a model that was named and not saved."""
    kept = ("input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    keys = {key: config[key] for key in (*kept, "first_conv", "classifier") if key in config}
    return {"architecture": options["name"].partition(".")[0], "pretrained_cfg": keys}


def _pretrained(
    options: Config, config: Config, files: list[Path], spec: ModelSpec
) -> tuple[nn.Module, list[Path]]:
    """timm does the loading, since it knows the keys that its models used to have."""
    overlay = {key: config.get(key) for key in ("num_classes", "label_offset")}
    if files:
        overlay |= {"file": str(files[0]), "custom_load": False}
    try:
        with supervised_loading(spec.trust_pickle) as read:
            return _create(options, pretrained=True, **overlay), files or read
    except (RuntimeError, OSError) as error:
        raise PubDefError(f"timm could not load it: {str(error)[:300]} You can give 'weights'.") from error
