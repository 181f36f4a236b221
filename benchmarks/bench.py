"""What the benchmarks share: a clock, a table, and stores and models to work on."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from pubdef.inputs.data.settings import DataSpec
from pubdef.study.requests import TrainingRequest
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.layout import block_size
from pubdef_core.data.stores import write_images
from pubdef_core.data.task import Task
from pubdef_core.devices import DEVICE_VARIABLE, job_device
from pubdef_core.threats import Linf
from workflow_scripts.generate_attack import generate_attack
from workflow_scripts.train import train

T = TypeVar("T")
EPSILON = 8 / 255


def use_device(name: str, threads: int = 1) -> torch.device:
    os.environ[DEVICE_VARIABLE] = name
    if name == "cpu":
        torch.set_num_threads(threads)
    return job_device()


def timed(work: Callable[[], T], device: torch.device) -> tuple[float, T]:
    """On one core this is the process's CPU time, reading and writing threads included. Else wall time."""

    def now() -> float:
        if device.type == "cpu":
            return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()
        torch.cuda.synchronize()
        return time.perf_counter()

    start, result = now(), work()
    return now() - start, result


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def print_profile(work: Callable[[], object]) -> None:
    with torch.profiler.profile() as profile:
        work()
    print(profile.key_averages().table("self_cpu_time_total", row_limit=12))


def colour_images(root: Path, count: int, npz: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """3×32×32 training images: CIFAR-10 from `npz`, or else the demo's, padded. They repeat if too few."""
    if npz:
        with np.load(npz) as archive:
            images, labels = archive["x_train"].transpose(0, 3, 1, 2), archive["y_train"].ravel()
    else:
        from pubdef.inputs.data.readers import read_dataset

        part = read_dataset(DataSpec(name="fashion-mnist-demo")).parts["train"]
        grey = np.stack(
            [np.asarray(picture).reshape(1, 28, 28) for picture in part.pictures(np.arange(20_000), root)]
        )
        images, labels = np.pad(grey, ((0, 0), (0, 0), (2, 2), (2, 2))).repeat(3, 1), part.labels[:20_000]
    wanted = np.arange(count) % len(labels)
    return np.ascontiguousarray(images[wanted]), labels[wanted].astype(np.int64)


def image_store(path: Path, images: np.ndarray, labels: np.ndarray) -> Path:
    task = Task(classes=[str(label) for label in range(10)], shape=images.shape[1:])
    blocks = np.split(images, range(block_size(task.shape), len(images), block_size(task.shape)))
    write_images(
        path, blocks, labels=labels, index=np.arange(len(labels)), shape=task.shape, task=task, attributes={}
    )
    return path


def config(images: Path, recipe: dict[str, Any], **options: Any) -> TrainingRequest:
    return TrainingRequest(
        recipe=recipe,
        name="benchmark",
        seed=0,
        images=images,
        validation=images,
        validation_images=500,
        **options,
    )


def trained_model(folder: Path, images: Path, architecture: str, epochs: int) -> Path:
    folder.mkdir()
    recipe = {"method": "standard", "architecture": architecture, "epochs": epochs, "optimizer": "adam"}
    train(folder, config=config(images, recipe))
    return folder


def attack_store(path: Path, model: Path, images: Path, method: str, steps: int, split: str = "test") -> Path:
    attack = AttackSpec.model_validate(method).resolved(Linf(EPSILON), steps)
    request = Request(
        attack=attack, source=path.stem, split=split, seed=0, crop=split == "train", flip=split == "train"
    )
    generate_attack(path, request=request, model=model, images=images)
    return path
