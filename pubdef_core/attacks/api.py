"""`pubdef_core.attack`: any built-in attack, on a model and tensors of your own."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from pubdef_core import devices
from pubdef_core.attacks.perturb import Perturbed, blend, perturb
from pubdef_core.attacks.settings import AttackSpec, check_budget
from pubdef_core.attacks.surrogate import Surrogate, no_gradient_error
from pubdef_core.data.layout import block_size
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import derive_seed
from pubdef_core.threats import THREATS, Norm
from pubdef_core.validation import validate

DEFAULT_STEPS = 10
OPTIONS = (
    "decoy",
    "decoy_weight",
    "target",
    "restarts",
    "layer",
    "depth",
    "pruning",
    "samples",
    "confidence",
    "searches",
    "through",
)


def check_images(images: Tensor, labels: Tensor) -> None:
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        raise PubDefError("images must be a float tensor (N, C, H, W) with pixels in [0,1].")
    if labels.shape != (len(images),) or labels.is_floating_point():
        raise PubDefError(f"labels must be {len(images)} class indices, one for each image.")
    if len(images) and not -1e-6 <= images.min() <= images.max() <= 1 + 1e-6:
        raise PubDefError(
            f"Pixels in [0,1] are expected, and these run from {images.min():g} to {images.max():g}. "
            "Divide 0..255 by 255, and put any normalisation inside the model."
        )


def _check_arguments(norm: str, precision: str, options: dict[str, Any]) -> None:
    for name in options:
        if name not in OPTIONS:
            raise TypeError(f"attack() got an unexpected keyword argument '{name}'")
    if precision not in ("auto", "float32", "bfloat16"):
        raise PubDefError(f"precision must be auto, float32 or bfloat16, not {precision!r}.")
    if norm not in THREATS:
        raise PubDefError(f"norm must be linf or l2, not {norm!r}.")


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    method: str = "mpgd",
    epsilon: float = 8 / 255,
    steps: int | None = None,
    step_size: float | None = None,
    seed: int = 0,
    *,
    norm: Norm = "linf",
    precision: str = "auto",
    **options: Any,
) -> Tensor:
    """Return attacked images on the 8-bit grid, within `epsilon` of `images` in `norm`.

    `model` takes [0, 1] NCHW floats and returns logits or probabilities, or one of either for two classes.
    A private copy of it is attacked, in eval mode and on its own device.
    `method` is an attack's name, such as "pgd" or "mpgd-decoy-random", and `options` are among `OPTIONS`.
    `steps` defaults to 10, and `step_size` to max(0.001, 2.5·epsilon/steps).
    The method "cw" is not bound by `epsilon` or the grid, runs in float32, and defaults to 10,000 steps.
    """
    labels = torch.as_tensor(labels)
    check_images(images, labels)
    _check_arguments(norm, precision, options)
    shared = {"epsilon": epsilon, "steps": steps, "step_size": step_size, **options}
    spec = validate(AttackSpec, {"method": method, **shared})
    threat = THREATS[norm](spec.epsilon or 0)
    check_budget(threat, spec.step_size)
    spec = spec.resolved(threat, DEFAULT_STEPS)
    if not len(images):
        return images.detach().clone()

    device = next(model.parameters(), images).device
    # The caller may be inside no_grad, inference_mode or autocast, and none of them suits an attack.
    with torch.inference_mode(False), torch.enable_grad(), devices.autocast(device, torch.float32):
        size = block_size(images.shape)
        probe = images[:size].detach().to(device, torch.float32, copy=True)
        source = Surrogate(model, probe, precision, spec, len(images))
        if source.no_gradient and spec.method != "noise":
            raise no_gradient_error("The model", source.no_gradient)
        classes = source.members[0].classes
        if not 0 <= labels.min() <= labels.max() < classes:
            raise PubDefError(f"labels must lie in 0..{classes - 1}, the model's classes.")
        source.compile_if_repaid(len(images) * spec.passes, device)

        def run(spec: AttackSpec, x: Tensor, y: Tensor, seed: int) -> Perturbed:
            """Attack one block. A blend first runs the attacks that it is made of."""
            spec = spec.resolved(threat, DEFAULT_STEPS)
            if not spec.of:
                return perturb(spec, source, x, y, seed)
            parts = [run(validate(AttackSpec, {"method": name, **shared}), x, y, seed) for name in spec.of]
            return Perturbed(blend(spec, x, [part.images for part in parts], seed), parts[0].stuck)

        results = []
        stuck = 0
        for block, (x, y) in enumerate(zip(images.detach().split(size), labels.split(size), strict=True)):
            x = x.to(device, torch.float32).clamp(0, 1).contiguous()
            y = y.to(device, torch.long, copy=True)
            result = run(spec, x, y, derive_seed(int(seed), block))
            results.append(result.images.detach().to(images.device))
            stuck += int(result.stuck.sum())
    if stuck:
        warnings.warn(
            f"{stuck} of {len(images)} images had a zero gradient. The model's gradients may be masked, "
            "and then a failed attack says nothing of its robustness.",
            stacklevel=2,
        )
    return torch.cat(results).to(torch.promote_types(images.dtype, torch.float32))
