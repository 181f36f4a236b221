"""Try to beat a study's worst case with sources and long attacks that share no code with ours.

    python -m benchmarks.plain_attacks RESULTS hardened --also deployed --cache sources
    python -m benchmarks.plain_attacks RESULTS hardened own-4 own-4+ancestor --cache sources

An ensemble joins names by +. A name is a source, another defense, `twin`, `own-N` or `own-twin-N`.
`own-N` is the `--backbone`, fine-tuned here against attacks of N/255 on the study's training and validation
images. `own-twin-N` is `own-0`, hardened here from seed N, much as an audit hardens a model.
The defaults were chosen on the task `cifar-development` of benchmarks.audits.
"""

import argparse
import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.bench import row
from benchmarks.plain_gradients import smooth_relus
from benchmarks.plain_sources import own_source, own_twin, training_set
from pubdef.study.schema import Study
from pubdef_core import load_model
from pubdef_core.data.stores import ImageStore

ENSEMBLE = "own-0+own-2+own-4+own-6+own-8"
BATCH = 50
DECAY = 0.85
"""Of the momentum."""
DIVERSITY = 0.3
"""The share of steps that see a shrunken image. A target with the sources' ancestor needs few."""
FIRST_STEP = 1 / 2
LAST_STEP = 3 / 16
"""Shares of the budget."""


def shrunken(x: Tensor) -> Tensor:
    """Xie et al.'s input diversity: shrink the images, and pad them back at a random offset."""
    side = x.shape[-1]
    size = int(torch.randint(int(0.85 * side), side, ()))
    left, top = torch.randint(side - size + 1, (2,)).tolist()
    small = F.interpolate(x, size, mode="bilinear")
    return F.pad(small, (left, side - size - left, top, side - size - top))


def log_odds_of_error(logits: Tensor, y: Tensor) -> Tensor:
    """It has the cross-entropy's gradient up to a factor, and does not saturate."""
    right = logits.gather(1, y[:, None]).squeeze(1)
    wrong = logits.scatter(1, y[:, None], -math.inf)
    return wrong.logsumexp(1) - right


def diverse_momentum(
    models: Sequence[nn.Module], x: Tensor, y: Tensor, epsilon: float, steps: int, alternate: bool
) -> Tensor:
    """Dong et al.'s momentum with shrinking steps, on one model a step or on the mean logits."""
    delta = torch.zeros_like(x)
    momentum = torch.zeros_like(x)
    for step, share in enumerate(torch.linspace(FIRST_STEP, LAST_STEP, steps)):
        view = x + delta.requires_grad_()
        if torch.rand(()) < DIVERSITY:
            view = shrunken(view)
        view = view.contiguous(memory_format=torch.channels_last)
        asked = [models[step % len(models)]] if alternate else models
        logits = torch.stack([model(view).float() for model in asked]).mean(0)
        (gradient,) = torch.autograd.grad(log_odds_of_error(logits, y).sum(), delta)
        momentum = DECAY * momentum + gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
        delta = (delta.detach() + share * epsilon * momentum.sign()).clamp(-epsilon, epsilon)
        delta = (x + delta).clamp(0, 1) - x
    # Rounding to 8 bits must not leave a budget that lies between two levels.
    levels = math.floor(255 * epsilon + 1e-4)
    return ((255 * x).round() + (255 * delta).round().clamp(-levels, levels)) / 255


def stored_source(results: Path, name: str, defense: str) -> nn.Module:
    places = [results / "models" / name, results / "defenses" / name]
    if name == "twin":
        places.append(results / "twins/defenses" / defense)
    for place in places:
        if place.exists():
            return load_model(place)
    raise SystemExit(f"{results} has no source or defense named {name!r}.")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("defense")
    parser.add_argument("ensembles", nargs="*", default=[ENSEMBLE], help=f"by default {ENSEMBLE}")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--images", type=int)
    parser.add_argument("--bfloat16", action="store_true", help="for the attacker's passes alone")
    parser.add_argument("--also", nargs="+", default=[], help="more defenses to score on the same attacks")
    parser.add_argument(
        "--alternate",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="ask one member at each step, or else all of them",
    )
    parser.add_argument("--smoothing", type=float, default=0.65, help="of the ReLUs' gradients; 0 for none")
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--training-steps", type=int, default=100, help="of 32 images, for each own source")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the own sources for later runs")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    results = options.results
    names = [options.defense, *options.also]
    epsilon = Study(**json.loads((results / "study.json").read_bytes())["study"]).epsilon
    targets = [load_model(results / "defenses" / name) for name in names]
    store = ImageStore(results / "data/test.zarr")
    x = torch.from_numpy(store.images.read_all()[: options.images]) / 255
    y = torch.from_numpy(store.labels[: options.images])
    # Even batches, since the smoothing takes its statistics from them.
    count = math.ceil(len(y) / BATCH)
    batches = list(zip(x.tensor_split(count), y.tensor_split(count), strict=True))

    data = training_set(results / "data")

    @cache
    def opened(name: str) -> nn.Module:
        if name.startswith("own-twin-"):
            seed = int(name.removeprefix("own-twin-"))
            model = own_twin(options.backbone, data, epsilon, options.training_steps, seed, options.cache)
        elif name.startswith("own-"):
            levels = float(name.removeprefix("own-"))
            model = own_source(options.backbone, data, levels, options.training_steps, options.cache)
        else:
            model = stored_source(results, name, options.defense)
        if options.smoothing:
            smooth_relus(model, options.smoothing)
        return model.requires_grad_(False).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def accuracies(images: Tensor) -> list[float]:
        return [100 * float((target(images).argmax(1) == y).float().mean()) for target in targets]

    torch.set_flush_denormal(True)
    row(f"{options.steps} steps on {len(y)} images, from", *names)
    row("no attack", *accuracies(x))
    for ensemble in options.ensembles:
        models = [opened(name) for name in ensemble.split("+")]
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=options.bfloat16):
            parts = [
                diverse_momentum(models, *batch, epsilon, options.steps, options.alternate)
                for batch in batches
            ]
        row(ensemble, *accuracies(torch.cat(parts)))


if __name__ == "__main__":
    main()
