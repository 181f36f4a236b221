"""A user's folder with the smallest study that has every stage, under names that a shell would act on."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors.numpy import save_file

from tests.workflow import launch

FOLDER = """it's "a" $(touch pwned) `touch pwned`; {x} é"""
SOURCE = "mine+1.é"
CLASSES = ["<script>alert(1)</script>", "50% $x_1$", "=1+1"]
TITLE = "<b>{title}</b> $(touch pwned)"
PATTERNS = np.random.default_rng(0).normal(0, 25, (3, 8, 8))
FACTORY = """
import os
import sys

from torch import nn


def build():
    if log := os.environ.get("DEVICES_LOG"):
        with open(log, "a") as file:
            print(os.path.basename(sys.argv[0]), os.environ["CUDA_VISIBLE_DEVICES"], file=file)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3, bias=False))
"""
MODEL = {"factory": "nets.py:build", "weights": "mine.safetensors", "mean": [0.5], "std": [0.5]}
STUDY = {
    "title": TITLE,
    "data": {"npz": "images.npz", "validation_size": 12},
    "epsilon": "8/255",
    "precision": "float32",
    "steps": 2,
    "attacks": ["pgd"],
    "white_box": False,
    "sources": {SOURCE: MODEL},
    "training": {"architecture": "mlp", "epochs": 4, "batch_size": 16, "optimizer": "adam", "augment": False},
    "training_attacks": {"steps": 1, "copies": 2, "augment": False},
    "defenses": {"pubdef": {"method": "pubdef", "attacks": ["pgd"]}},
}


@dataclass(frozen=True)
class Project:
    folder: Path

    @classmethod
    def create(cls, folder: Path) -> "Project":
        folder.mkdir()
        rng, arrays = np.random.default_rng(1), {"classes": np.array(CLASSES)}
        for split, count in (("train", 61), ("test", 30)):
            arrays[f"y_{split}"] = labels = np.arange(count) % 3
            images = 128 + PATTERNS[labels] + rng.normal(0, 25, (count, 8, 8))
            arrays[f"x_{split}"] = images.clip(0, 255).astype(np.uint8)
        np.savez(folder / "images.npz", **arrays)
        (folder / "nets.py").write_text(FACTORY)
        project = cls(folder)
        project.write_weights(PATTERNS)
        project.change()
        return project

    @property
    def study(self) -> Path:
        return self.folder / "tiny.yaml"

    @property
    def results(self) -> Path:
        return self.folder / "results" / "tiny"

    def copy(self, folder: Path) -> "Project":
        return Project(shutil.copytree(self.folder, folder))

    def write_weights(self, patterns: np.ndarray) -> None:
        weight = (patterns.reshape(3, -1) / 25).astype(np.float32)
        save_file({"1.weight": weight}, self.folder / "mine.safetensors")

    def change(self, **keys: Any) -> None:
        """Write the study with these keys in the place of its own."""
        self.study.write_text(yaml.safe_dump(STUDY | keys, sort_keys=False))

    def run(self, *arguments: str, **options: Any) -> str:
        return launch.run(self.study, self.results.parent, *arguments, **options)

    def pending(self, **options: Any) -> set[str]:
        return launch.listed(self.run("--dry-run", "--printshellcmds", **options))
