"""One of PubDef's own architectures, trained here or with weights from a path or a URL."""

from pathlib import Path

from torch import nn

from pubdef_core.models.architectures import build_architecture
from pubdef_core.models.classifier import Blueprint


def build(blueprint: Blueprint, folder: Path) -> nn.Module:
    options, task = blueprint.options, blueprint.task
    channels, height, width = options.get("shape", task.shape)
    outputs = options.get("outputs", len(task.classes))
    return build_architecture(options["name"], (channels, height, width), outputs)
