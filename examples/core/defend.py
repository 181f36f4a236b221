"""Attacks, trains a defense and solves a game with pubdef_core alone: python examples/core/defend.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core import attack, solve_game
from pubdef_core.attacks.storing import store_attack
from pubdef_core.data.stores import store_images
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.method import Method
from pubdef_core.defenses.pubdef import PubDef
from pubdef_core.defenses.settings import PubDef as PubDefRecipe
from pubdef_core.defenses.settings import StoredAttack, Training
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.threats import Linf

CLASSES = ["top", "upper", "lower", "bottom"]
SHAPE = (1, 16, 16)
THREAT = Linf(8 / 255)
SCHEDULE = {"epochs": 4, "batch_size": 32, "optimizer": "adam", "learning_rate": 0.003, "augment": False}


def generate(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw images with two clues to their class: a faint texture, and a bar that is sometimes wrong."""
    textures = np.random.default_rng(0).choice([-5, 5], (len(CLASSES), *SHAPE))
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=count)
    images = rng.normal(128, 5, (count, *SHAPE)) + textures[labels]
    bars = np.where(rng.random(count) < 0.8, labels, rng.integers(len(CLASSES), size=count))
    images[np.arange(count), :, 4 * bars + 2, 6:10] += 80
    return images.round().astype(np.uint8), labels


def train(
    name: str, method: type[Method], recipe: Training, folder: Path, *stored: StoredAttack
) -> nn.Module:
    model = build_architecture("convnet-2", SHAPE, len(CLASSES))
    config = TrainingConfig(
        recipe, folder / "train.zarr", folder / "validation.zarr", name=name, stored_attacks=stored
    )
    Trainer(method(model, config), torch.device("cpu")).fit(folder / name)
    return model.eval()


def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return 100 * (model(images).argmax(1) == labels).float().mean().item()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    training = store_images(folder / "train.zarr", *generate(1000, seed=1), CLASSES)
    validation = store_images(folder / "validation.zarr", *generate(200, seed=2), CLASSES)

    # The attacker has the public model, and cannot see the others.
    public = train("public", Method, Training(**SCHEDULE), folder)
    undefended = train("undefended", Method, Training(**SCHEDULE), folder)

    # PubDef trains on attacks from the public model, which are made once and stored.
    on_training = store_attack(folder / "pgd-train.zarr", public, training, "pgd", THREAT)
    on_validation = store_attack(folder / "pgd-validation.zarr", public, validation, "pgd", THREAT)
    stored = StoredAttack(
        source="public", attack="pgd", weight=1, store=on_training.path, check=on_validation.path
    )
    defended = train("pubdef", PubDef, PubDefRecipe(method="pubdef", **SCHEDULE), folder, stored)

    # Score both on new images, under the attack that PubDef was trained on and under one that it was not.
    pixels, classes = generate(200, seed=3)
    images = torch.from_numpy(pixels) / 255
    labels = torch.from_numpy(classes)
    columns = {"clean": images}
    for method in ("pgd", "mpgd"):
        columns[method] = attack(public, images, labels, method, THREAT.epsilon)
    rows = {"undefended": undefended, "pubdef": defended}
    payoff = [[accuracy(model, shown, labels) for shown in columns.values()] for model in rows.values()]

    game = solve_game(payoff)
    print(" " * 10, *(f"{name:>6}" for name in columns), "chosen")
    for name, row, share in zip(rows, payoff, game.defender, strict=True):
        print(f"{name:10}", *(f"{value:6.1f}" for value in row), f"{share:6.0%}")
    print(f"The defender can guarantee {game.value:.1f}% accuracy.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
