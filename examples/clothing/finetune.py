"""Fine-tunes ImageNet's ResNet-18 on photographs of clothing, and saves it as clothing.pt.

python finetune.py clothing
"""

import sys

import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

EPOCHS = 6

as_tensor = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)
prepare = transforms.Compose([transforms.Resize(110), transforms.CenterCrop(96), as_tensor])
augment = transforms.Compose(
    [transforms.RandomResizedCrop(96, scale=(0.5, 1)), transforms.RandomHorizontalFlip(), as_tensor]
)


def build(pretrained: bool = False) -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=pretrained, num_classes=10)


def main(folder: str) -> None:
    torch.manual_seed(0)
    network = build(pretrained=True)
    batches = DataLoader(ImageFolder(f"{folder}/train", augment), 32, shuffle=True, drop_last=True)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, EPOCHS * len(batches))
    for epoch in range(EPOCHS):
        for images, labels in batches:
            optimiser.zero_grad()
            F.cross_entropy(network(images), labels).backward()
            optimiser.step()
            schedule.step()
        print(f"Finished epoch {epoch + 1} of {EPOCHS}.", flush=True)
    torch.save(network.state_dict(), "clothing.pt")


if __name__ == "__main__":
    main(sys.argv[1])
