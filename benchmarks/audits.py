"""An owner's model for five classes of CIFAR-10, and the walk-through's commands on it.

    python -m benchmarks.audits make cifar DIR --data DATA   # the images, and a fine-tuned ResNet-18
    python -m benchmarks.audits run cifar DIR                # audit, harden, export, and audit that afresh

`run` passes further options to `pubdef audit`. Recipes are chosen on `cifar-development`, never on `cifar`.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import datasets, transforms

from benchmarks.bench import colour_images, row

BACKBONE = "resnet18.a1_in1k"
NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
NETS = 'import timm\n\n\ndef build():\n    return timm.create_model("resnet18", num_classes=5)\n'


TASKS = {"cifar": (0, 1, 2, 3, 4), "cifar-development": (5, 6, 7, 8, 9)}
"""The classes of each."""
SIDE = 32
TRAIN_IMAGES = 200
TEST_IMAGES = 40
"""Of each class."""


def make(name: str, folder: Path, data: Path) -> None:
    root = folder / name
    images, labels = colour_images(folder, 20_000, data / "cifar10.npz")
    for label in TASKS[name]:
        numbers = np.flatnonzero(labels == label)[: TRAIN_IMAGES + TEST_IMAGES]
        for count, number in enumerate(numbers):
            place = root / ("test" if count < TEST_IMAGES else "train") / NAMES[label]
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number].transpose(1, 2, 0)).save(place / f"{number:05}.png")

    torch.manual_seed(0)
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=5).to(
        memory_format=torch.channels_last
    )
    augment = [transforms.RandomCrop(SIDE, SIDE // 16), transforms.RandomHorizontalFlip()]
    training = datasets.ImageFolder(root / "train", transforms.Compose([*augment, transforms.ToTensor()]))
    batches, epochs = torch.utils.data.DataLoader(training, 32, shuffle=True, drop_last=True), 8
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, epochs * len(batches))
    for x, y in (batch for _ in range(epochs) for batch in batches):
        optimiser.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimiser.step()
        schedule.step()
    torch.save(network.to(memory_format=torch.contiguous_format).state_dict(), folder / f"{name}.pt")
    (folder / "nets.py").write_text(NETS)


def run(name: str, folder: Path, options: Sequence[str]) -> None:
    audit, exported = ["audit", name, *options], f"{name}-hardened"
    model = ["--factory", "nets.py:build", "--weights", f"{name}.pt"]
    commands = {
        "audit": [*audit, *model],
        "harden": [*audit, *model, "--harden"],
        "export": ["export", f"results/{name}/defenses/hardened", "-o", exported],
        "release": [*audit, "--file", f"{exported}/model.onnx", "--results", "fresh", "--fail-below", "30"],
    }
    for step, words in commands.items():
        start = time.monotonic()
        status = subprocess.run([sys.executable, "-m", "pubdef.cli", *words], cwd=folder).returncode
        row(step, f"status {status}", f"{time.monotonic() - start:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=("make", "run"))
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--data", type=Path, default=Path("benchmarks/studies/data"))
    options, further = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.step == "make":
        make(options.task, options.folder, options.data)
    else:
        run(options.task, options.folder, further)


if __name__ == "__main__":
    main()
