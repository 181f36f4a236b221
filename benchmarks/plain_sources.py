"""A source as an attacker trains it in plain torch: a backbone, fine-tuned against one-step attacks."""

import copy
import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from benchmarks.plain_gradients import smooth_relus
from pubdef_core.data.stores import ImageStore

BATCH = 32
CLEAN = 16
"""Images of each batch that are not attacked."""
LEARNING_RATE = 1e-3
SMOOTHING = 0.65
TEMPERATURE = 3
TEACHER_SHARE = 0.6
HEAD_PENALTY = 0.2
"""Under a head with large weights, adversarial training silences the backbone's last features."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    images: Tensor
    """In 8 bits, with a margin around the `size` that the model reads."""
    labels: Tensor
    size: list[int]
    classes: int


def padded(images: Tensor, height: int, width: int) -> Tensor:
    rows = height - images.shape[-2]
    columns = width - images.shape[-1]
    return F.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), mode="reflect")


def training_set(data: Path) -> TrainingSet:
    """All but the test images, with room to shift each by a sixteenth of its side."""
    stores = [ImageStore(data / "train.zarr"), ImageStore(data / "validation.zarr")]
    parts = [torch.from_numpy(store.images.read_all()) for store in stores]
    task = ImageStore(data / "test.zarr").task
    size = list(task.shape[1:])
    height = max(parts[0].shape[-2], size[0] + size[0] // 8)
    width = max(parts[0].shape[-1], size[1] + size[1] // 8)
    images = torch.cat([padded(part, height, width) for part in parts])
    labels = torch.cat([torch.from_numpy(store.labels) for store in stores])
    return TrainingSet(images, labels, size, len(task.classes))


def with_new_head(backbone: str, classes: int) -> nn.Sequential:
    network = timm.create_model(backbone, pretrained=True, num_classes=0)
    statistics = timm.data.resolve_data_config(model=network)
    body = nn.Sequential(v2.Normalize(statistics["mean"], statistics["std"]), network)
    features: Any = getattr(network, "head_hidden_size", None) or network.num_features
    head = nn.Linear(features, classes)
    nn.init.zeros_(head.weight)
    return nn.Sequential(body, head).eval().to(memory_format=torch.channels_last)


@functools.cache
def backbone_features(backbone: str, data: TrainingSet) -> Tensor:
    with torch.random.fork_rng(), torch.no_grad():
        body, _ = with_new_head(backbone, data.classes)
        centres = v2.functional.center_crop(data.images, data.size)
        return torch.cat([body(part / 255) for part in centres.split(BATCH)])


def fit_head(head: nn.Module, features: Tensor, data: TrainingSet) -> None:
    optimiser = torch.optim.Adam(head.parameters(), 1e-3)
    for _ in range(200):
        optimiser.zero_grad()
        penalty = HEAD_PENALTY * head.get_parameter("weight").square().sum()
        (F.cross_entropy(head(features), data.labels) + penalty).backward()
        optimiser.step()


def one_step(model: nn.Module, x: Tensor, y: Tensor, epsilon: float) -> Tensor:
    delta = torch.empty_like(x).uniform_(-epsilon, epsilon).requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(x + delta), y), delta)
    delta = (delta.detach() + 1.25 * epsilon * gradient.sign()).clamp(-epsilon, epsilon)
    return (x + delta).clamp(0, 1)


def fine_tune(
    model: nn.Module,
    data: TrainingSet,
    epsilon: float,
    steps: int,
    teacher: nn.Module | None = None,
    rate: float = LEARNING_RATE,
) -> None:
    """Train all the weights, under a budget that rises over the first half. Batch norm stays in eval mode.

    With a `teacher`, the attack smooths ReLUs, and the model also learns the teacher's clean answers.
    """
    attacked = model
    if teacher:
        attacked = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        smooth_relus(attacked, SMOOTHING)
    augment = v2.Compose([v2.RandomCrop(data.size), v2.RandomHorizontalFlip()])
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps)
    epochs = math.ceil(steps * BATCH / len(data.labels))
    order = torch.cat([torch.randperm(len(data.labels)) for _ in range(epochs)])

    for step, rows in enumerate(order.split(BATCH)[:steps]):
        x = torch.stack([augment(image) for image in data.images[rows]]) / 255
        x = x.contiguous(memory_format=torch.channels_last)
        y = data.labels[rows]
        with torch.no_grad():
            taught = (teacher(x) / TEMPERATURE).softmax(1) if teacher else None
        if epsilon:
            x[CLEAN:] = one_step(attacked, x[CLEAN:], y[CLEAN:], epsilon * min(1, 2 * (step + 1) / steps))
        logits = model(x)
        loss = F.cross_entropy(logits, y)
        if taught is not None:
            loss = loss.lerp(TEMPERATURE**2 * F.cross_entropy(logits / TEMPERATURE, taught), TEACHER_SHARE)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


def _cache_file(cache: Path, backbone: str, data: TrainingSet, name: str) -> Path:
    digest = hashlib.sha256(backbone.encode() + data.images.numpy().tobytes() + data.labels.numpy().tobytes())
    cache.mkdir(parents=True, exist_ok=True)
    return cache / f"{digest.hexdigest()[:12]}-{name}.pt"


def _trained(model: nn.Module, train: Callable[[], None], file: Path | None) -> nn.Module:
    """Read the model's weights from `file`, or else train them and save them there."""
    if file and file.exists():
        model.load_state_dict(torch.load(file))
        return model
    train()
    if file:
        torch.save(model.state_dict(), file)
    return model


def own_source(backbone: str, data: TrainingSet, levels: float, steps: int, cache: Path | None) -> nn.Module:
    """The backbone, trained against attacks of `levels`/255."""
    # Each source of an ensemble sees the images in an order of its own.
    torch.manual_seed(round(100 * levels))
    model = with_new_head(backbone, data.classes)

    def train() -> None:
        fit_head(model[1], backbone_features(backbone, data), data)
        fine_tune(model, data, levels / 255, steps)

    file = cache and _cache_file(cache, backbone, data, f"budget-{levels:g}-steps-{steps}")
    return _trained(model, train, file)


def own_twin(
    backbone: str, data: TrainingSet, epsilon: float, steps: int, seed: int, cache: Path | None
) -> nn.Module:
    """What an attacker who has read how we harden makes of the normally fine-tuned source."""
    teacher = own_source(backbone, data, 0, steps, cache)
    model = copy.deepcopy(teacher)
    torch.manual_seed(seed)
    train = functools.partial(fine_tune, model, data, epsilon, 2 * steps, teacher, LEARNING_RATE / 2)
    file = cache and _cache_file(cache, backbone, data, f"twin-{seed}-budget-{255 * epsilon:g}-steps-{steps}")
    return _trained(model, train, file)
