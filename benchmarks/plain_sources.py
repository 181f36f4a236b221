"""A source as an attacker trains it in plain torch: a backbone, fine-tuned against one-step attacks."""

from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from pubdef_core.data.stores import ImageStore

BATCH = 32
CLEAN = 8
"""Images of each batch that are not attacked."""


def labelled_images(data: Path) -> tuple[Tensor, Tensor]:
    """All but the test images, at the training images' size."""
    train = ImageStore(data / "train.zarr")
    validation = ImageStore(data / "validation.zarr")
    x = torch.from_numpy(train.images.read_all())
    more = v2.functional.resize(torch.from_numpy(validation.images.read_all()), list(x.shape[-2:]))
    return torch.cat([x, more]), torch.cat([torch.from_numpy(s.labels) for s in (train, validation)])


def with_head(backbone: str, x: Tensor, y: Tensor, size: list[int]) -> nn.Module:
    """The frozen backbone, under a fitted linear head."""
    network = timm.create_model(backbone, pretrained=True, num_classes=0)
    statistics = timm.data.resolve_data_config(model=network)
    body = nn.Sequential(v2.Normalize(statistics["mean"], statistics["std"]), network).eval()
    body.to(memory_format=torch.channels_last)
    with torch.no_grad():
        features = torch.cat([body(v2.functional.center_crop(part, size) / 255) for part in x.split(BATCH)])

    head = nn.Linear(features.shape[1], int(y.max()) + 1)
    optimiser = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.1)
    for _ in range(300):
        optimiser.zero_grad()
        F.cross_entropy(head(features), y).backward()
        optimiser.step()
    return nn.Sequential(body, head)


def one_step(model: nn.Module, x: Tensor, y: Tensor, epsilon: float) -> Tensor:
    delta = torch.empty_like(x).uniform_(-epsilon, epsilon).requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model((x + delta).clamp(0, 1)), y), delta)
    delta = (delta.detach() + 1.25 * epsilon * gradient.sign()).clamp(-epsilon, epsilon)
    return (x + delta).clamp(0, 1)


def robust_source(backbone: str, data: Path, epsilon: float, steps: int) -> nn.Module:
    """The budget rises over the first half. Batch norm stays in eval mode."""
    torch.manual_seed(1)
    images, labels = labelled_images(data)
    size = list(ImageStore(data / "test.zarr").task.shape[1:])
    model = with_head(backbone, images, labels, size).eval()
    augment = v2.Compose([v2.RandomResizedCrop(size, scale=(0.6, 1)), v2.RandomHorizontalFlip()])
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-4, steps)

    for step in range(steps):
        rows = torch.randperm(len(labels))[:BATCH]
        x = torch.stack([augment(image) for image in images[rows]]) / 255
        x = x.contiguous(memory_format=torch.channels_last)
        y = labels[rows]
        if epsilon:
            x[CLEAN:] = one_step(model, x[CLEAN:], y[CLEAN:], epsilon * min(1, 2 * (step + 1) / steps))
        optimiser.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimiser.step()
        schedule.step()
    return model.requires_grad_(False)
