"""Audit, harden and export a saved folder, and score `native/` with its own library alone.

Usage: python native.py PUBDEF [--hub], in an empty folder. `installed.sh` passes the command of an installed
wheel. With `--hub` an audit gets no option but the model, and so downloads the default backbones.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

CLASSES = ["washer", "bolt", "nut"]


def write_pictures():
    """A faint coarse pattern for each class, under noise, at three aspect ratios."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(0, 14, (3, 4, 4, 3)).repeat(12, 1).repeat(12, 2)
    for number in range(120):
        pixels = (128 + patterns[number % 3] + rng.normal(0, 30, (48, 48, 3))).clip(0, 255).astype(np.uint8)
        folder = Path("parts", "test" if number < 45 else "train", CLASSES[number % 3])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((48 + number % 4 * 4, 48)).save(folder / f"{number}.png")


def opened(library, folder):
    """A network, a function from pictures to its logits, and its labels."""
    if library == "timm":
        network = timm.create_model(f"local-dir:{folder}", pretrained=True)
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        labels = network.pretrained_cfg["label_names"]
        return network, lambda pictures: network(torch.stack(list(map(prepare, pictures)))), labels
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor, labels = transformers.AutoImageProcessor.from_pretrained(folder), network.config.id2label
    return network, lambda pictures: network(**processor(pictures, return_tensors="pt")).logits, labels


def pictures(split):
    files = sorted(Path("parts", split).glob("*/*.png"))
    return [Image.open(file) for file in files], [file.parent.name for file in files]


def save(library, network, folder):
    if library == "timm":
        timm.models.save_for_hf(network, folder, {"label_names": CLASSES}, safe_serialization=True)
    else:
        network.save_pretrained(folder)
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.9).save_pretrained(folder)


def train(library):
    torch.manual_seed(0)
    if library == "timm":
        config = {"input_size": (3, 32, 32), "crop_pct": 0.9}
        network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=config)
    else:
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1])
        config.id2label = dict(enumerate(CLASSES))
        network = transformers.ResNetForImageClassification(config)
    save(library, network, library)
    (network, logits, _), (images, names) = opened(library, library), pictures("train")
    optimiser = torch.optim.Adam(network.train().parameters(), 3e-3)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            logits(images), torch.tensor([*map(CLASSES.index, names)])
        ).backward()
        optimiser.step()
    save(library, network, f"{library}-trained")


def accuracy(library, folder):
    (network, logits, labels), (images, names) = opened(library, folder), pictures("test")
    network.eval()
    return 100 * np.mean(
        [labels[int(k)] == name for k, name in zip(logits(images).argmax(1), names, strict=True)]
    )


if __name__ == "__main__":
    write_pictures()
    for library in ("timm", "huggingface"):
        train(library)
    for library, other in (("timm", "huggingface"), ("huggingface", "timm")):
        # The other model stands in for the public backbones, so that no hub is needed.
        sources = [] if "--hub" in sys.argv else ["--no-default-sources", "--source", f"{other}-trained"]
        audit = ["audit", "parts", f"--{library}", f"{library}-trained", "--harden", *sources]
        for command in (audit, ["export", "results/parts/defenses/hardened", "-o", f"{library}-out"]):
            subprocess.run([sys.argv[1], *command], check=True)
        rows = json.loads(Path("results/parts/tables/verdict.json").read_bytes())["defenses"]
        for name, folder in (("deployed", f"{library}-trained"), ("hardened", f"{library}-out/native")):
            print(library, name, rows[name]["clean"], own := accuracy(library, folder))
            assert np.isclose(rows[name]["clean"], own)
