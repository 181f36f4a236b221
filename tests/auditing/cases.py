"""A user's files for an audit, and what the gate makes of them by each route."""

import json
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

import numpy as np
import torch
import yaml
from junitparser import JUnitXml
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from pubdef.cli import main
from pubdef_core import PubDefError, audit

PATTERNS = np.random.default_rng(0).normal(0, 25, (3, 8, 8))
NETS = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
"""


def pictures(labels, seed):
    """Grey images of 8×8 pixels, as NHWC. A linear model tells their classes apart."""
    noise = np.random.default_rng(seed).normal(0, 25, (len(labels), 8, 8))
    return (128 + PATTERNS[labels] + noise).clip(0, 255).astype(np.uint8)[..., None], labels


def even(count, seed=1):
    return pictures(np.arange(count) % 3, seed)


def linear(seed=0, noise=5, bias=(0, 0, 0)):
    """It matches each class's pattern, as far as `noise` lets it."""
    weight = (PATTERNS + np.random.default_rng(seed).normal(0, noise, PATTERNS.shape)).reshape(3, -1) / 25
    centres = (128 + PATTERNS / 2).reshape(3, -1) / 255
    layer = nn.Linear(64, 3)
    offsets = np.array(bias) - (weight * centres).sum(1)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(offsets)})
    return nn.Sequential(nn.Flatten(), layer).eval()


class Rounding(nn.Module):
    def forward(self, x):
        return (x * 255).round() / 255


class Sharpened(nn.Module):
    """The linear model, with logits far enough apart to be sure of a clean image."""

    def __init__(self, factor=3):
        super().__init__()
        self.inner = linear()
        self.factor = factor

    def forward(self, x):
        return self.factor * self.inner(x)


class Reviewing(nn.Module):
    """A fourth output refuses wherever the best class leads the next by less than its own `margins`."""

    def __init__(self, margins=(1.0, 1.0, 1.0)):
        super().__init__()
        self.inner = linear()
        self.register_buffer("margins", torch.tensor(margins))

    def forward(self, x):
        logits = self.inner(x)
        top, classes = logits.topk(2)
        return torch.cat([logits, top[:, 1:] + self.margins[classes[:, :1]]], 1)


def saved(model, name):
    """A linear model's keys in a study."""
    Path("nets.py").write_text(NETS)
    save_file(model.state_dict(), f"{name}.safetensors")
    return {"factory": "nets.py:build", "weights": f"{name}.safetensors", "accuracy": 0}


def as_files(folder, images, labels, suffix="png", **options):
    for image, label in zip(images, labels, strict=True):
        place = Path(folder, f"class-{label}")
        place.mkdir(parents=True, exist_ok=True)
        number = len(list(place.iterdir()))
        Image.fromarray(image.squeeze()).save(place / f"{number:03}.{suffix}", **options)


@dataclass
class Outcome:
    passed: bool
    said: str
    verdict: dict | None = None

    def __post_init__(self):
        self.said = " ".join(self.said.split())


def command(*words, results="results/images"):
    """Whatever the case, the exit status and every record in view must agree."""
    said, status = StringIO(), 2
    with redirect_stdout(said), redirect_stderr(said), suppress(SystemExit):
        status = main([*map(str, words), "--cores", "1"])
    return in_view(results, status, said.getvalue())


def in_view(results, status, said):
    file = Path(results, "tables/verdict.json")
    verdict = json.loads(file.read_bytes()) if file.exists() else None
    assert (status == 0) == bool(verdict and verdict["passed"]), said
    assert (status == 3) == bool(verdict and verdict["passed"] is False) or status < 0, said
    for junit in Path(results).glob("tables/junit.xml"):
        assert bool(JUnitXml.fromfile(str(junit)).failures) == (status != 0)
    return Outcome(status == 0, said, verdict)


@dataclass
class Audit:
    """One that both routes can run."""

    model: nn.Module = field(default_factory=linear)
    test: tuple = field(default_factory=lambda: even(140))
    sources: dict = field(default_factory=lambda: {"theirs": linear(1)})
    backbone: str | None = "none"
    epsilon: int = 19
    gate: float = 45
    abstains: dict = field(default_factory=dict)
    """The keys `abstain_answer` and `abstain_below`."""

    def by_call(self):
        images, labels = map(torch.from_numpy, self.test)
        options = {
            "backbone": self.backbone,
            "fail_below": self.gate,
            "default_sources": False,
            "accuracy": 0,
        }
        try:
            result = audit(
                self.model,
                images.permute(0, 3, 1, 2) / 255,
                labels,
                self.epsilon / 255,
                self.sources,
                **options,
                **self.abstains,
            )
        except PubDefError as error:
            return Outcome(False, str(error))
        return Outcome(bool(result), repr(result), result.verdict)

    def options(self):
        """Those of the command, apart from the images and the model."""
        words = ["--epsilon", f"{self.epsilon}/255", "--fail-below", self.gate, "--no-default-sources"]
        for key, value in self.abstains.items():
            words += [f"--{key.replace('_', '-')}={value}"]
        for name, source in self.sources.items():
            words += ["--source", self.traced(source, name)]
        return [*words, "--accuracy", 0, *(["--backbone", self.backbone] if self.backbone else [])]

    def traced(self, model, name):
        example = torch.from_numpy(self.test[0][:2]).permute(0, 3, 1, 2) / 255
        torch.jit.trace(model, example).save(f"{name}.pt")
        return f"{name}.pt"

    def on(self, images, *more, **where):
        return command(
            "audit", images, "--file", self.traced(self.model, "mine"), *self.options(), *more, **where
        )

    def by_command(self):
        np.savez("images.npz", x_test=self.test[0], y_test=self.test[1])
        return self.on("images.npz")


def study(gate=45, data=None, **keys):
    """Writes a study of the linear world, and runs it."""
    write_study(data, **keys)
    return command("run", "images.yaml", "--fail-below", gate)


def write_study(data=None, **keys):
    train, test = data or (even(120, 2), even(140))
    np.savez("images.npz", x_train=train[0], y_train=train[1], x_test=test[0], y_test=test[1])
    usual = {
        "data": {"npz": "images.npz"},
        "epsilon": "19/255",
        "steps": 3,
        "attacks": ["mpgd"],
        "sources": {"theirs": saved(linear(1), "theirs")},
        "training": {"epochs": 1, "batch_size": 16, "augment": False, "learning_rate": 0.001},
    }
    Path("images.yaml").write_text(yaml.safe_dump(usual | keys))
