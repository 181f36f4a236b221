"""A classifier or an encoder of Hugging Face transformers: `owner/name`, or a saved folder."""

import inspect
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification, logging

from pubdef.downloads import snapshot
from pubdef.inputs.hubs.published import NATIVE, Logits, Published, commit_of
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig, Preprocessing


class Encoder(nn.Module):
    """Gives the last hidden state, for images of any size."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.options = {}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, **self.options).last_hidden_state


def build(model_config: ModelConfig, folder: Path) -> nn.Module:
    settings = model_config.options.get("encoder")
    if settings:
        return Encoder(AutoModel.from_config(AutoConfig.for_model(**settings), dtype=torch.float32))
    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    return Logits(AutoModelForImageClassification.from_config(config, dtype=torch.float32))


def _pretrained(saved: Path, spec: ModelSpec) -> nn.Module:
    """Load the folder as an encoder if the model is to be adapted, and otherwise as a classifier."""
    logging.set_verbosity_error()  # It would list the weights of the head that an encoder leaves behind.
    logging.disable_progress_bar()
    kind: Any = AutoModelForImageClassification
    try:
        config = AutoConfig.from_pretrained(saved, trust_remote_code=False)
        if spec.adapt:
            kind = AutoModel
            config = getattr(config, "vision_config", config)
        network, report = kind.from_pretrained(
            saved,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            weights_only=not spec.trust_pickle,
        )
    except Exception as error:  # Its failures share no class.
        wanted = "encoder" if spec.adapt else "classifier"
        raise PubDefError(f"transformers cannot load it as an image {wanted}: {str(error)[:300]}") from error
    missing = sorted(key for key in report["missing_keys"] if not (spec.adapt and "pooler" in key))
    if missing:
        message = f"It lacks {len(missing)} weights ({missing[0]}), so it is not a trained classifier."
        if not spec.adapt:
            message += " To use it as a backbone, add 'adapt: head'."
        raise PubDefError(message)
    return network


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    saved, files = snapshot(str(spec.huggingface), spec.revision)
    network = _pretrained(saved, spec)
    config: Any = network.config
    steps = Preprocessing(channels=getattr(config, "num_channels", 3))
    if spec.adapt:
        options = {"encoder": json.loads(config.to_json_string())}
        return Published(Encoder(network), options, steps, None, files, commit_of(saved))
    config.to_json_file(folder / "config.json")
    (folder / NATIVE).mkdir(exist_ok=True)
    for file in (saved / "config.json", *saved.glob("*processor_config.json")):
        shutil.copyfile(file, folder / NATIVE / file.name)
    classes = [str(config.id2label[number]) for number in sorted(config.id2label)]
    return Published(Logits(network), {}, steps, classes, files, commit_of(saved))
