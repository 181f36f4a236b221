"""Count the `gflop` of each ready-made model in the catalogue, and show it beside the recorded one.

    python -m benchmarks.flops [PREFIX ...]

It fetches no weights, but needs the packages of docs/reproduce.md, and GitHub for `torch_hub` models.
"""

import argparse
from functools import partial
from pathlib import Path

import timm
import torch
from torch import nn

from pubdef.inputs.hubs import huyvnphan, released, robustbench
from pubdef.inputs.models.settings import ModelSpec
from pubdef.study import catalogue
from pubdef_core.data.task import Task
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.flops import count_gflop

SIDES = {"cifar10": 32, "cifar100": 32, "imagenet": 224}
LARGE = (3, 224, 224)


def _from_transformers(name: str, classes: int) -> nn.Module:
    """A family's default configuration is ViT-Base, BEiT-Base, ConvNeXt-Tiny, Swin-Tiny or ResNet-50."""
    import transformers

    family = name.partition("-")[0].removesuffix("50")
    config = transformers.AutoConfig.for_model(family, num_labels=classes)
    return transformers.AutoModelForImageClassification.from_config(config)


def _image_tower(name: str) -> nn.Module:
    import open_clip

    return open_clip.create_model(name, device="meta", pretrained_text=False).visual


def counted(entry: str, spec: ModelSpec) -> float:
    dataset, name = entry.split("/")
    classes = robustbench.OUTPUTS[dataset]
    shape = (3, SIDES[dataset], SIDES[dataset])
    if spec.huggingface:
        return count_gflop(partial(_from_transformers, name, classes), LARGE)
    if spec.clip:
        return count_gflop(partial(_image_tower, spec.clip), LARGE)
    if spec.timm:
        own = timm.get_pretrained_cfg(spec.timm)
        assert own
        return count_gflop(partial(timm.create_model, spec.timm), own.input_size)
    if spec.torch_hub:
        repository, _, function = spec.torch_hub.partition(":")
        load = partial(torch.hub.load, trust_repo=True, skip_validation=True, verbose=False, pretrained=False)
        return count_gflop(partial(load, f"{repository}:{spec.revision}", function), shape)
    if spec.robustbench:
        task = Task(classes=list(map(str, range(classes))), shape=shape)
        config = ModelConfig(hub="robustbench", options={"name": spec.robustbench}, task=task)
        device = "cpu" if name.startswith("Bai2023") else "meta"  # It reads its tensors' values.
        return count_gflop(partial(robustbench.build, config, Path()), shape, device)
    if spec.huyvnphan:
        architecture = huyvnphan.ARCHITECTURES[spec.huyvnphan]
    else:
        architecture = released.MODELS[str(spec.released)][0]
    return count_gflop(partial(build_architecture, architecture, shape, classes), shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], help="such as cifar10/")
    prefixes = tuple(parser.parse_args().prefixes)
    for entry, keys in catalogue.entries().items():
        if entry.startswith(prefixes) and "architecture" not in keys:
            spec = ModelSpec(**{key: value for key, value in keys.items() if key in ModelSpec.model_fields})
            print(f"{entry:<55}{counted(entry, spec):>10.3g}{catalogue.gflop(spec) or 0:>10.3g}", flush=True)


if __name__ == "__main__":
    main()
