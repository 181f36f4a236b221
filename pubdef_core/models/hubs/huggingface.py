"""A classifier or an encoder of Hugging Face transformers: `owner/name`, or a saved folder."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification, logging

from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import Blueprint, Preprocessing
from pubdef_core.models.downloads import snapshot
from pubdef_core.models.hubs.published import Logits, Published, commit_of, covering
from pubdef_core.study.data import Task
from pubdef_core.study.models import ModelSpec


class Encoder(nn.Module):
    """Gives the last hidden state, for images of any size."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        stretches = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if stretches else {}

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, **self.options).last_hidden_state


def build(blueprint: Blueprint, folder: Path) -> nn.Module:
    if settings := blueprint.options.get("encoder"):
        return Encoder(AutoModel.from_config(AutoConfig.for_model(**settings), dtype=torch.float32))
    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    return Logits(AutoModelForImageClassification.from_config(config, dtype=torch.float32))


def _resize(processor: Any, task: Task, final: tuple[int, int]) -> tuple[int, int]:
    if task.shape[1:] == final:  # The data is cropped already, and a second crop would hide its border.
        return final
    size = dict(processor.size or {})
    if side := size.get("shortest_edge"):
        if not (fraction := getattr(processor, "crop_pct", None)):
            return covering(task.shape, side)
        return covering(task.shape, int(side / fraction)) if side < 384 else final  # ConvNeXt's rule.
    return size.get("height") or final[0], size.get("width") or final[1]


def _preprocessing(saved: Path, task: Task, channels: int) -> Preprocessing:
    from transformers import AutoImageProcessor

    if not any(saved.glob("*processor_config.json")):
        return Preprocessing(channels=channels)
    processor = AutoImageProcessor.from_pretrained(saved, trust_remote_code=False)
    if getattr(processor, "do_flip_channel_order", False):
        raise PubDefError("It takes BGR images. Load it through a 'factory' that flips the channels.")
    # Processors rescale and normalise in many ways, all affine: black and white tell which.
    mode, size = "RGB" if channels == 3 else "L", (task.shape[2], task.shape[1])
    images = [Image.new(mode, size, colour) for colour in ("black", "white")]
    black, white = processor(images, return_tensors="pt")["pixel_values"].double()
    final = black.shape[1], black.shape[2]
    black, white = (image[:, final[0] // 2, final[1] // 2] for image in (black, white))
    return Preprocessing(
        resize=_resize(processor, task, final) if processor.do_resize else None,
        interpolation="bilinear" if processor.resample == Image.Resampling.BILINEAR else "bicubic",
        crop=final,
        channels=channels,
        mean=(-black / (white - black)).round(decimals=6).tolist(),
        std=(1 / (white - black)).round(decimals=6).tolist(),
    )


def _pretrained(kind: Any, saved: Path, spec: ModelSpec) -> nn.Module:
    logging.set_verbosity_error()  # It would list the weights of the head that an encoder leaves behind.
    logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(saved, trust_remote_code=False)
        network, report = kind.from_pretrained(
            saved,
            config=getattr(config, "vision_config", config) if spec.adapt else config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            weights_only=not spec.trust_pickle,
        )
    except Exception as error:  # Its failures share no class.
        wanted = "encoder" if spec.adapt else "classifier"
        raise PubDefError(f"transformers cannot load it as an image {wanted}: {str(error)[:300]}") from error
    if missing := sorted(key for key in report["missing_keys"] if not (spec.adapt and "pooler" in key)):
        hint = "" if spec.adapt else " To use it as a backbone, add 'adapt: head'."
        raise PubDefError(
            f"It lacks {len(missing)} weights ({missing[0]}), so it is no trained classifier.{hint}"
        )
    return network


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    saved, files = snapshot(str(spec.huggingface), spec.revision)
    network = _pretrained(AutoModel if spec.adapt else AutoModelForImageClassification, saved, spec)
    config: Any = network.config
    steps = _preprocessing(saved, task, getattr(config, "num_channels", 3))
    if spec.adapt:
        options = {"encoder": json.loads(config.to_json_string())}
        return Published(Encoder(network), options, steps, None, files, commit_of(saved))
    config.to_json_file(folder / "config.json")
    classes = [str(config.id2label[number]) for number in sorted(config.id2label)]
    return Published(Logits(network), {}, steps, classes, files, commit_of(saved))
