"""Compare hub models as PubDef loads them with their own libraries, on the same 224-pixel crops.

python benchmarks/hub_accuracy.py DATA/photos
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, resize, to_tensor
from transformers import AutoImageProcessor, AutoModelForImageClassification

from pubdef.inputs.imagenet import imagenet_names
from pubdef.inputs.models.folder import load_model
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from workflow_scripts.fetch_model import fetch_model

MODELS = [
    ModelSpec(timm="resnet18.a1_in1k"),
    ModelSpec(timm="resnet50.a1_in1k"),
    ModelSpec(huggingface="microsoft/resnet-50"),
    ModelSpec(huggingface="microsoft/swin-tiny-patch4-window7-224"),
    ModelSpec(huggingface="google/vit-base-patch16-224"),
]
Scorer = Callable[[list[Image.Image]], Tensor]


def read_photos(folder: Path) -> tuple[list[Image.Image], Tensor]:
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    photos = (Image.open(folder / "images" / row["filename"]).convert("RGB") for row in rows)
    crops = [center_crop(resize(photo, 256), 224) for photo in photos]
    return crops, torch.tensor([int(row["label"]) for row in rows])


def ours(spec: ModelSpec) -> Scorer:
    task = Task(classes=imagenet_names(), shape=(3, 224, 224), imagenet_indices=list(range(1000)))
    with tempfile.TemporaryDirectory() as folder:
        fetch_model(Path(folder), spec=spec, task=task)
        model = load_model(folder)
    return lambda photos: model(torch.stack([to_tensor(photo) for photo in photos]))


def theirs(spec: ModelSpec) -> tuple[Scorer, Scorer | None]:
    """The library's model and normalisation; and its whole pipeline, where that crops the crop again."""
    if spec.timm:
        model = timm.create_model(spec.timm, pretrained=True).eval()
        config = timm.data.resolve_model_data_config(model)
        plain = timm.data.create_transform(**config | {"crop_pct": 1.0})
        whole = timm.data.create_transform(**config)
        return (
            lambda photos: model(torch.stack([plain(photo) for photo in photos])),
            lambda photos: model(torch.stack([whole(photo) for photo in photos])),
        )
    assert spec.huggingface
    processor = AutoImageProcessor.from_pretrained(spec.huggingface)
    classifier = AutoModelForImageClassification.from_pretrained(spec.huggingface)

    def score(photos: list[Image.Image], do_resize: bool = False) -> Tensor:
        return classifier(**processor(photos, do_resize=do_resize, return_tensors="pt")).logits

    return score, (lambda photos: score(photos, True)) if getattr(processor, "crop_pct", None) else None


@torch.no_grad()
def predict(scorer: Scorer, photos: list[Image.Image]) -> Tensor:
    return torch.cat([scorer(photos[start : start + 10]).argmax(1) for start in range(0, len(photos), 10)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds images/ and labels.csv, with ImageNet indices")
    photos, labels = read_photos(parser.parse_args().folder)
    print("| Model | PubDef | Its library | Same prediction | Library, cropping again |")
    print("|---|---|---|---|---|")
    for spec in MODELS:
        plain, cropping = theirs(spec)
        mine, own = predict(ours(spec), photos), predict(plain, photos)
        again = predict(cropping, photos) if cropping else own
        columns = (mine == labels, own == labels, mine == own, again == labels)
        shares = [f"{100 * hits.float().mean():.1f}" for hits in columns]
        print(f"| `{getattr(spec, spec.hub)}` | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
