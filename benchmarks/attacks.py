"""`pubdef_core.attack` against torchattacks, Foolbox and pyautoattack: time and transfer accuracy.

    python -m benchmarks.attacks resnet20 --data DATA    # the public ResNet-20 to ResNet-56, on CIFAR-10
    python -m benchmarks.attacks resnet50 --data DATA    # timm's ResNet-50 to its ResNet-18, on photographs
    python -m benchmarks.attacks wrn-28-10 --device cuda # both models trained here, on the demo's images

Our time includes copying, folding and checking the model. A library that is not installed is left out.
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.bench import (
    EPSILON,
    colour_images,
    image_store,
    print_profile,
    row,
    timed,
    trained_model,
    use_device,
)
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import attack, load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task
from pubdef_core.devices import to_float
from workflow_scripts.describe_data import describe_data
from workflow_scripts.fetch_model import fetch_model
from workflow_scripts.prepare_data import prepare_data

Peer = Callable[[Tensor, Tensor], Tensor]
METHODS = ("pgd", "mpgd", "di", "ti", "apgd-ce")
SETTINGS = {"resnet20": (1000, 100), "resnet50": (16, 4), "wrn-28-10": (5000, 500), "convnet-3": (200, 100)}
"""Images, and the batch size that the other libraries are given."""
OWN_TARGETS = {"wrn-28-10": "wrn-16-4", "convnet-3": "convnet-2"}
"""The sources that are trained here, each with its target."""


def peers(method: str, model: nn.Module, steps: int, device: torch.device) -> dict[str, Peer]:
    found: dict[str, Peer] = {}
    step = 2.5 * EPSILON / steps
    if find_spec("torchattacks"):
        library, budget = import_module("torchattacks"), {"eps": EPSILON, "alpha": step, "steps": steps}
        found["torchattacks"] = {
            "pgd": partial(library.PGD, **budget),
            "mpgd": partial(library.MIFGSM, **budget),
            "di": partial(library.DIFGSM, resize_rate=0.875, diversity_prob=0.7, random_start=True, **budget),
            "ti": partial(library.TIFGSM, len_kernel=5, diversity_prob=0.0, random_start=True, **budget),
            "apgd-ce": partial(library.APGD, eps=EPSILON, steps=steps),
        }[method](model)
    if find_spec("foolbox") and method in ("pgd", "mpgd"):
        foolbox = import_module("foolbox")
        kind = (
            foolbox.attacks.LinfPGD
            if method == "pgd"
            else foolbox.attacks.LinfMomentumIterativeFastGradientMethod
        )
        run, wrapped = (
            kind(abs_stepsize=step, steps=steps),
            foolbox.PyTorchModel(model, (0, 1), device=device),
        )
        found["Foolbox"] = lambda x, y: run(wrapped, x, y, epsilons=EPSILON)[1]
    if find_spec("pyautoattack") and method == "apgd-ce":
        apgd = import_module("pyautoattack.autopgd_base").APGDAttack(
            model, n_iter=steps, eps=EPSILON, device=device
        )
        found["pyautoattack"] = partial(apgd.perturb, best_loss=True)
    return found


def in_batches(peer: Peer, size: int, x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([peer(*pair).detach() for pair in zip(x.split(size), y.split(size), strict=True)])


def race(
    entrants: Mapping[str, Peer], x: Tensor, y: Tensor, warm_up: int, repeats: int
) -> dict[str, tuple[float, Tensor]]:
    """Each one's mean seconds and its images. They take turns, since a shared machine's speed drifts."""
    for run in entrants.values():
        run(x[:warm_up], y[:warm_up])
    rounds = [
        {name: timed(partial(run, x, y), x.device) for name, run in entrants.items()} for _ in range(repeats)
    ]
    return {name: (fmean(each[name][0] for each in rounds), rounds[0][name][1]) for name in entrants}


def public_models(root: Path, data: Path, name: str, count: int) -> tuple[list[Path], Path]:
    if name == "resnet50":
        spec = DataSpec(
            folder=data / "photos", labels=data / "photos/labels.csv", classes="imagenet", test_size=count
        )
        models = [ModelSpec(timm=f"{model}.a1_in1k") for model in ("resnet50", "resnet18")]
    else:
        spec, statistics = (
            DataSpec(npz=data / "cifar10.npz", test_size=count),
            ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        )
        files = {model: str(next(data.glob(f"weights/{model}-*"))) for model in ("resnet20", "resnet56")}
        models = [
            ModelSpec(architecture=m, weights=file, mean=statistics[0], std=statistics[1])
            for m, file in files.items()
        ]
    folders = [root / part for part in ("source", "target", "test.zarr")]
    for folder in folders:
        folder.mkdir()
    describe_data(root, spec=spec)
    task = Task.model_validate_json((root / "task.json").read_bytes())
    prepare_data(folders[2], spec=spec, split="test", task=task)
    for folder, model in zip(folders, models, strict=False):
        fetch_model(folder, spec=model, task=task)
    return folders[:2], folders[2]


def own_models(root: Path, name: str, count: int) -> tuple[list[Path], Path]:
    images, labels = colour_images(root, 15_000 + count, None)
    training = image_store(root / "train.zarr", images[:15_000], labels[:15_000])
    models = [
        trained_model(root / architecture, training, architecture, 3)
        for architecture in (name, OWN_TARGETS[name])
    ]
    torch.backends.cudnn.benchmark = False
    return models, image_store(root / "test.zarr", images[15_000:], labels[15_000:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=SETTINGS)
    parser.add_argument("--data", type=Path, help="a folder with cifar10.npz, weights/ and photos/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--images", type=int)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--precisions", nargs="+", default=["auto", "float32"])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--profile", action="store_true", help="show where our M-PGD spends its time")
    options = parser.parse_args()
    device, (count, batch) = use_device(options.device, options.threads), SETTINGS[options.model]
    with tempfile.TemporaryDirectory() as scratch:
        root, count = Path(scratch), options.images or count
        if options.model in OWN_TARGETS:
            folders, path = own_models(root, options.model, count)
        else:
            folders, path = public_models(root, options.data.resolve(), options.model, count)
        source, target = (load_model(folder).to(device) for folder in folders)
        store = ImageStore(path)
        x, y = to_float(store.images.read_all(), device), torch.from_numpy(store.labels).to(device)

    @torch.no_grad()
    def accuracy(images: Tensor) -> float:
        predicted = [target((part * 255).round() / 255).argmax(1) for part in images.split(batch)]
        return 100 * float((torch.cat(predicted) == y).float().mean())

    print(f"{options.model}, {count} images, {options.steps} steps; clean accuracy {accuracy(x):.1f}")
    row("Attack", "By", "Seconds", "Speed against the fastest other", "Transfer accuracy")
    for method in options.methods:
        run = partial(attack, source, method=method, epsilon=EPSILON, steps=options.steps)
        ours = {f"PubDef, {choice}": partial(run, precision=choice) for choice in options.precisions}
        others = {
            name: partial(in_batches, peer, batch)
            for name, peer in peers(method, source, options.steps, device).items()
        }
        results = race({**others, **ours}, x, y, 1 if device.type == "cpu" else batch, options.repeats)
        fastest = min((results[name][0] for name in others), default=np.nan)
        for name, (seconds, attacked) in results.items():
            row(method, name, seconds, fastest / seconds, accuracy(attacked))
    if options.profile:
        print_profile(partial(attack, source, x, y, "mpgd", EPSILON, options.steps))


if __name__ == "__main__":
    main()
