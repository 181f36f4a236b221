"""An image classifier of Hugging Face transformers: `owner/name`, or the folder that it was saved to."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from transformers import AutoConfig, AutoModelForImageClassification

from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import Blueprint, Preprocessing
from pubdef_core.models.downloads import snapshot
from pubdef_core.models.hubs.published import Logits, Published, commit_of, covering
from pubdef_core.study.data import Task
from pubdef_core.study.models import ModelSpec


def build(blueprint: Blueprint, folder: Path) -> nn.Module:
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


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    saved, files = snapshot(str(spec.huggingface), spec.revision)
    try:
        network, report = AutoModelForImageClassification.from_pretrained(
            saved,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            weights_only=not spec.trust_pickle,
        )
    except Exception as error:  # Its failures share no class.
        raise PubDefError(
            f"transformers cannot load it as an image classifier: {str(error)[:300]}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise PubDefError(f"It lacks {len(missing)} weights ({missing[0]}), so it is no trained classifier.")
    config = network.config
    config.to_json_file(folder / "config.json")
    steps = _preprocessing(saved, task, getattr(config, "num_channels", 3))
    classes = [str(config.id2label[number]) for number in sorted(config.id2label)]
    return Published(Logits(network), {}, steps, classes, files, commit_of(saved))
