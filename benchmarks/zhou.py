"""Why our MNIST tables differ from Zhou et al.'s. It reads the results of benchmarks/studies/mnist-pool.yaml.

python -m benchmarks.zhou foolbox  # the tables' distortions against Foolbox's, with the same settings
python -m benchmarks.zhou effort   # targeted, on validation images: what fewer steps than the default cost
python -m benchmarks.zhou margin   # untargeted, with κ in the loss but any wrong answer counted a success
python -m benchmarks.zhou noise    # Random-Weight-n, with each draw of noise added to the last
"""

import argparse
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.bench import row, timed, use_device
from pubdef.study.leaks import Effort
from pubdef_core import attack, load_attack, load_model
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import to_float
from pubdef_core.evaluation.predictions import majority
from pubdef_core.models.ensemble import noisy_weights

AIMS = ("targeted", "untargeted")
EFFORTS = (
    Effort(steps=200, searches=7, step_size=0.1),
    Effort(steps=500, searches=7, step_size=0.1),
    Effort(),
)
VALIDATION_IMAGES = 20
WEIGHT_NOISE = 0.01
TRIALS = 10


class Column(NamedTuple):
    """One stored attack on the first member."""

    clean: Tensor
    attacked: Tensor
    labels: Tensor
    targets: Tensor | None
    settings: dict[str, Any]


def _member(results: Path, number: int = 0) -> nn.Module:
    return load_model(results / f"parts/defenses/random-pool/member-{number}").requires_grad_(False)


def _column(results: Path, aim: str, confidence: float) -> Column:
    store = load_attack(results / f"attacks/leaked/member-0/l2-{aim}-confidence-{confidence:g}.zarr")
    targets = torch.tensor(Chunked(store.path, "target").read_all()[0]).long() if aim == "targeted" else None
    clean, attacked = to_float(store.originals(0)), to_float(store.read(0))
    return Column(clean, attacked, torch.tensor(store.labels), targets, store.attributes["attack"])


def _strength(model: nn.Module, clean: Tensor, attacked: Tensor, labels: Tensor) -> tuple[float, str]:
    """The success rate and mean distortion, as the tables count them."""
    right = model(clean).argmax(1) == labels
    fooled = right & (model(attacked).argmax(1) != labels)
    norms = (attacked - clean)[fooled].flatten(1).norm(dim=1)
    return 100 * float(fooled.sum() / right.sum()), f"{norms.mean():.3f}"


def _by_foolbox(model: nn.Module, column: Column, *, any_margin: bool = False) -> Tensor:
    foolbox, settings = import_module("foolbox"), column.settings
    confidence = settings.get("confidence", 0)
    handicap = any_margin * confidence * F.one_hot(column.labels, 10)

    class Untargeted(foolbox.criteria.Misclassification):  # type: ignore[name-defined]
        def __call__(self, perturbed: Any, outputs: Any) -> Any:
            """The attack has added κ to the label's logit."""
            return super().__call__(perturbed, outputs - handicap)

    search = foolbox.attacks.L2CarliniWagnerAttack(
        settings.get("searches", Effort().searches), settings["steps"], settings["step_size"], confidence
    )
    targeted = foolbox.criteria.TargetedMisclassification
    goal = Untargeted(column.labels) if column.targets is None else targeted(column.targets)
    found = search.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), column.clean, goal)
    return torch.where(found.flatten(1).any(1).view(-1, 1, 1, 1), found, column.clean)  # Failures are zeros.


def _votes(model: nn.Module, x: Tensor, draws: int, seed: int, *, accumulate: bool) -> np.ndarray:
    """(draw, image) classes."""
    noisy, generator, ballots = deepcopy(model), torch.Generator().manual_seed(seed), []
    for _ in range(draws):
        noisy.load_state_dict(noisy_weights(noisy if accumulate else model, WEIGHT_NOISE, generator))
        ballots.append(noisy(x).argmax(1).numpy())
    return np.stack(ballots)


def against_foolbox(results: Path, confidences: list[float]) -> None:
    model = _member(results)
    row("Aim", "κ", "Our success", "distortion", "Foolbox's success", "distortion")
    for confidence in confidences:
        for aim in AIMS:
            column = _column(results, aim, confidence)
            strength = partial(_strength, model, column.clean, labels=column.labels)
            row(aim, confidence, *strength(column.attacked), *strength(_by_foolbox(model, column)))


def effort(results: Path, confidences: list[float]) -> None:
    model, store = _member(results), ImageStore(results / "data/validation.zarr")
    x, y = to_float(store.read(0)[:VALIDATION_IMAGES]), torch.tensor(store.labels[:VALIDATION_IMAGES])
    row("κ", "Steps", "Searches", "Step size", "Success", "Distortion", "Seconds")
    for confidence in confidences:
        for settings in map(dict, EFFORTS):
            run = partial(attack, model, x, y, "cw", target="random", confidence=confidence, **settings)
            seconds, attacked = timed(run, x.device)
            row(confidence, *settings.values(), *_strength(model, x, attacked, y), seconds)


def margin(results: Path, confidences: list[float]) -> None:
    members = [_member(results, number) for number in range(10)]
    row("κ", "Success", "Distortion", "Ensemble-10", "Random-Weight")
    for confidence in confidences:
        column = _column(results, "untargeted", confidence)
        attacked, labels = _by_foolbox(members[0], column, any_margin=True), column.labels.numpy()
        vote = majority(np.stack([member(attacked).argmax(1).numpy() for member in members]))
        noisy = _votes(members[0], attacked, TRIALS, 0, accumulate=False)
        accuracies = (100 * np.mean(predicted == labels) for predicted in (vote, noisy))
        row(confidence, *_strength(members[0], column.clean, attacked, column.labels), *accuracies)


def noise(results: Path, confidences: list[float]) -> None:
    model, sizes = _member(results), (10, 20, 50)
    row("Aim", "κ", *(f"Random-Weight-{size}" for size in sizes))
    for confidence in confidences:
        for aim in AIMS:
            column = _column(results, aim, confidence)
            trials = [_votes(model, column.attacked, sizes[-1], n, accumulate=True) for n in range(TRIALS)]
            votes = (np.stack([majority(ballots[:size]) for ballots in trials]) for size in sizes)
            row(aim, confidence, *(100 * np.mean(vote == column.labels.numpy()) for vote in votes))


if __name__ == "__main__":
    experiments = {"foolbox": against_foolbox, "effort": effort, "margin": margin, "noise": noise}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=experiments)
    parser.add_argument("results", type=Path, nargs="?", default=Path("results/mnist-pool"))
    parser.add_argument("--confidences", type=float, nargs="+", default=[0, 20])
    options = parser.parse_args()
    use_device("cpu")
    experiments[options.what](options.results, options.confidences)
