"""The manual's audits: an owner's model for each task, and the walk-through's commands on it.

    python -m benchmarks.audits make parts DIR --data DATA   # the images, and a fine-tuned ResNet-18
    python -m benchmarks.audits run parts DIR                # audit, harden, export, and audit the export

`run` passes further options to `pubdef audit`. Recipes are chosen on `other-parts`, and never on `parts`.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import datasets, transforms

from benchmarks.bench import colour_images, row

BACKBONE = "resnet18.a1_in1k"
NAMES = ("bolt", "gear", "nut", "spring", "washer")
NETS = 'import timm\n\n\ndef build():\n    return timm.create_model("resnet18", num_classes=5)\n'


class Task(NamedTuple):
    cifar: bool
    """Or else Fashion-MNIST."""
    classes: Sequence[int]
    side: int
    train: int
    test: int


TASKS = {
    "parts": Task(True, (0, 1, 2, 3, 4), 64, 1000, 200),
    "other-parts": Task(True, (5, 6, 7, 8, 9), 64, 1000, 200),
    "clothes": Task(False, (0, 2, 3, 4, 6), 32, 1000, 200),
}


def make(name: str, folder: Path, data: Path) -> None:
    task, root = TASKS[name], folder / name
    images, labels = colour_images(folder, 20_000, data / "cifar10.npz" if task.cifar else None)
    for label, called in zip(task.classes, NAMES, strict=True):
        for count, number in enumerate(np.flatnonzero(labels == label)[: (task.train + task.test) // 5]):
            (place := root / ("test" if count < task.test // 5 else "train") / called).mkdir(
                parents=True, exist_ok=True
            )
            picture = Image.fromarray(images[number].transpose(1, 2, 0))
            picture.resize((task.side, task.side), Image.Resampling.BICUBIC).save(place / f"{number:05}.png")
    torch.manual_seed(0)
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=5).to(
        memory_format=torch.channels_last
    )
    augment = [transforms.RandomCrop(task.side, task.side // 16), transforms.RandomHorizontalFlip()]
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
        "release": [
            *audit,
            "--file",
            f"{exported}/model.onnx",
            "--name",
            f"{name}-release",
            "--fail-below",
            "40",
        ],
    }
    for step, words in commands.items():
        start = time.monotonic()
        status = subprocess.run([sys.executable, "-m", "pubdef_core.cli", *words], cwd=folder).returncode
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
