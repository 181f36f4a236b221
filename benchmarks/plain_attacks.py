"""Try to beat a study's worst case with sources and long attacks that share no code with ours.

    python -m benchmarks.plain_attacks RESULTS hardened own-2+own-6 own-0+own-2+own-6 --alternate

An ensemble joins names by +. A name is a source, another defense, `twin`, or `own-N`. That is the
`--backbone`, fine-tuned here against attacks of N/255 on the study's training and validation images.
"""

import argparse
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.bench import row
from benchmarks.plain_sources import robust_source
from pubdef_core import load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.study.schema import Study


def diverse_momentum(
    models: Sequence[nn.Module], x: Tensor, y: Tensor, epsilon: float, steps: int, alternate: bool
) -> Tensor:
    """Dong et al.'s momentum and Xie et al.'s input diversity, on the mean logits or on one model a step."""
    side = x.shape[-1]
    delta = torch.zeros_like(x)
    momentum = torch.zeros_like(x)
    for step in range(steps):
        view = x + delta.requires_grad_()
        if torch.rand(()) < 0.7:
            size = int(torch.randint(int(0.85 * side), side, ()))
            left, top = torch.randint(side - size + 1, (2,)).tolist()
            view = F.interpolate(view, size, mode="bilinear")
            view = F.pad(view, (left, side - size - left, top, side - size - top))
        view = view.contiguous(memory_format=torch.channels_last)
        asked = [models[step % len(models)]] if alternate else models
        logits = torch.stack([model(view).float() for model in asked]).mean(0)
        loss = F.cross_entropy(logits, y, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, delta)
        momentum += gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
        delta = (delta.detach() + epsilon / 8 * momentum.sign()).clamp(-epsilon, epsilon)
        delta = (x + delta).clamp(0, 1) - x
    return ((x + delta) * 255).round() / 255


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("defense")
    parser.add_argument("ensembles", nargs="+")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--images", type=int)
    parser.add_argument("--bfloat16", action="store_true", help="for the attacker's passes alone")
    parser.add_argument("--also", nargs="+", default=[], help="more defenses to score on the same attacks")
    parser.add_argument("--alternate", action="store_true", help="ask one member at each step")
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--training-steps", type=int, default=300, help="of 32 images, for each own source")
    options = parser.parse_args()
    results, names = options.results, [options.defense, *options.also]
    epsilon = Study(**json.loads((results / "study.json").read_bytes())["study"]).epsilon
    store, targets = (
        ImageStore(results / "data/test.zarr"),
        [load_model(results / "defenses" / n) for n in names],
    )
    x = torch.from_numpy(store.images.read_all()[: options.images]) / 255
    y = torch.from_numpy(store.labels[: options.images])

    @cache
    def opened(name: str) -> nn.Module:
        if name.startswith("own-"):
            budget = float(name.removeprefix("own-")) / 255
            return robust_source(options.backbone, results / "data", budget, options.training_steps)
        places = [
            f"models/{name}",
            f"defenses/{name}",
            *([f"twins/defenses/{names[0]}"] if name == "twin" else []),
        ]
        model = load_model(next(results / place for place in places if (results / place).exists()))
        return model.requires_grad_(False).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def accuracies(images: Tensor) -> list[float]:
        return [100 * float((target(images).argmax(1) == y).float().mean()) for target in targets]

    torch.set_flush_denormal(True)
    row(f"{options.steps} steps on {len(y)} images, from", *names)
    row("no attack", *accuracies(x))
    for ensemble in options.ensembles:
        torch.manual_seed(0)
        models, parts = list(map(opened, ensemble.split("+"))), zip(x.split(50), y.split(50), strict=True)
        with torch.autocast("cpu", enabled=options.bfloat16):
            attacked = torch.cat(
                [diverse_momentum(models, *p, epsilon, options.steps, options.alternate) for p in parts]
            )
        row(ensemble, *accuracies(attacked))


if __name__ == "__main__":
    main()
