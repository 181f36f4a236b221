"""How soon an audit answers, against one ten-step attack in plain torch on the same photographs.

    python -m benchmarks.first_figure DATA/photos --cores 1

The model is ImageNet's ResNet-18 with its weights moved a little, as fine-tuning would.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import Normalize

from benchmarks.bench import row
from pubdef_core.data.stores import ImageStore

BACKBONE = "resnet18.a1_in1k"
EPSILON = 4 / 255
STEPS = 10


def save_model(file: Path) -> None:
    torch.manual_seed(0)
    network = timm.create_model(BACKBONE, pretrained=True)
    for weight in network.parameters():
        weight.data *= 1 + 0.02 * torch.randn_like(weight)
    torch.save(network.state_dict(), file)


def audit(photos: Path, folder: Path, cores: int) -> tuple[float, float]:
    """The seconds until the first attacked figure, and until the end."""
    command = [sys.executable, "-m", "pubdef.cli", "audit", str(photos), "--cores", str(cores)]
    command += ["--labels", str(photos / "labels.csv"), "--classes", "imagenet"]
    command += ["--timm", BACKBONE, "--weights", "mine.pt"]
    environment = os.environ | {"PUBDEF_CACHE": str(folder / "cache")}
    start = time.monotonic()
    first = float("nan")
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr or ():
            print(f"{time.monotonic() - start:5.0f} s  {line}", end="", flush=True)
            if line.startswith("Provisional verdict") and not first > 0:
                first = time.monotonic() - start
    if run.returncode:
        sys.exit("The audit failed.")
    return first, time.monotonic() - start


def plain_attack(images: Path) -> float:
    """The seconds of the attack's loop alone, with no start-up and no scoring."""
    store = ImageStore(images)
    network = timm.create_model(BACKBONE, pretrained=True)
    statistics = timm.data.resolve_data_config(model=network)
    model = nn.Sequential(Normalize(statistics["mean"], statistics["std"]), network)
    model.eval().requires_grad_(False)
    batches = torch.from_numpy(store.images.read_all()).split(8)
    start = time.monotonic()
    for pixels, y in zip(batches, torch.from_numpy(store.labels).split(8), strict=True):
        x = pixels / 255
        attacked = x.clone()
        for _ in range(STEPS):
            (gradient,) = torch.autograd.grad(F.cross_entropy(model(attacked.requires_grad_()), y), attacked)
            attacked = attacked.detach() + EPSILON / 4 * gradient.sign()
            attacked = attacked.clamp(x - EPSILON, x + EPSILON).clamp(0, 1)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.cores)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_model(folder / "mine.pt")
        first, end = audit(options.photos.resolve(), folder, options.cores)
        _, again = audit(options.photos.resolve(), folder, options.cores)
        plain = plain_attack(next(folder.glob("results/*/data/test.zarr")))
    row("", "Seconds", "Times the plain attack")
    for name, seconds in {"Plain attack": plain, "First figure": first, "End": end, "Rerun": again}.items():
        row(name, seconds, seconds / plain)


if __name__ == "__main__":
    main()
