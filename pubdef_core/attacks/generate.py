"""The jobs that fill a store of perturbations, a block at a time."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pubdef_core.attacks.blend import blend
from pubdef_core.attacks.perturb import Perturbed, perturb
from pubdef_core.attacks.surrogate import PROBE_IMAGES, Surrogate
from pubdef_core.data.crops import crop_and_flip, draw_crops, padding
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.data.tensors import to_float
from pubdef_core.data.writer import DeltaWriter
from pubdef_core.devices import job_device
from pubdef_core.models.card import read_card
from pubdef_core.models.folder import load_model
from pubdef_core.models.predict import example_from
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed
from pubdef_core.study.attacks import FEATURE_ATTACKS
from pubdef_core.study.requests import Request

BlockAttack = Callable[[Tensor, Tensor, int, int], Perturbed]
"""Takes a block's images and labels, then its copy and block numbers."""


def block_seed(request: Request, copy: int, block: int) -> int:
    return derive_seed(request.seed, request.split, request.source, request.attack.name, copy, block)


def fill_store(
    folder: Path,
    request: Request,
    clean: ImageStore,
    attack_block: BlockAttack,
    predict: Callable[[Tensor], Tensor],
    attributes: Mapping[str, Any],
    shard: tuple[int, int] = (0, 1),
) -> None:
    """Attack every block that `folder` does not hold yet. Reading and writing run behind the computing."""
    device, shape = job_device(), clean.task.shape
    writer = DeltaWriter(folder, request, clean)

    def load(copy: int, block: int) -> tuple[np.ndarray, np.ndarray | None]:
        images = clean.read(block)[: writer.samples - clean.rows(block).start]
        if not writer.cropped:
            return images, None
        # Every attack on one source sees the same crops, so that their perturbations can be blended.
        rng = np.random.default_rng(derive_seed(request.seed, "crop", request.source, copy, block))
        crops = draw_crops(rng, images.shape, shape, shift=padding(shape) * request.crop, flip=request.flip)
        return crop_and_flip(images, crops, shape), crops

    units = writer.missing(shard)
    with ThreadPoolExecutor(1) as disk:
        loading = [disk.submit(load, *unit) for unit in units[:1]]
        writing: Future[None] | None = None
        for number, (copy, block) in enumerate(track(units, f"{request.attack.name} on {request.source}")):
            images, crops = loading.pop().result()
            loading += [disk.submit(load, *unit) for unit in units[number + 1 : number + 2]]
            x = to_float(images, device)
            y = torch.from_numpy(clean.labels[clean.rows(block)][: len(x)]).to(device)
            result = attack_block(x, y, copy, block)
            delta = (result.images - x) * 255
            delta = delta if writer.floats else delta.round().to(torch.int8)
            predicted = predict(result.images) if request.split != "train" else None
            if writing:
                writing.result()
            arrays = (delta.cpu().numpy(), crops, result.stuck.cpu().numpy())
            writing = disk.submit(
                writer.write, copy, block, *arrays, None if predicted is None else predicted.cpu().numpy()
            )
        if writing:
            writing.result()
    writer.finish(attributes, whole=shard[1] == 1)


def source_attributes(model: Path) -> dict[str, Any]:
    card = read_card(model)
    return {"source_digest": card["digest"], "source_identities": card["identities"]}


def generate(
    folder: Path,
    *,
    request: Request,
    model: Path,
    images: Path,
    parts: Sequence[Path] = (),
    shard: tuple[int, int] = (0, 1),
) -> None:
    """Run one attack from one source. A blend reads the stores of its `parts` in place of attacking."""
    device, clean, attack = job_device(), ImageStore(images), request.attack
    # C&W stops on the boundary, so it must compute just as scoring does.
    precision = "float32" if attack.method == "cw" else request.precision
    torch.backends.cudnn.allow_tf32 = precision != "float32"
    # The probe is always the first block, so that every shard and every resumed job choose one precision.
    source = Surrogate(
        load_model(model), example_from(clean, device, PROBE_IMAGES), precision, attack.samples
    )
    if attack.method not in (*FEATURE_ATTACKS, "cw"):  # C&W's batch shrinks, and each size would recompile.
        source.compile_if_repaid(
            request.count(len(clean)) * request.copies * attack.passes / shard[1], device
        )
    opened = [AttackStore(part, clean) for part in parts]

    def attack_block(x: Tensor, y: Tensor, copy: int, block: int) -> Perturbed:
        if not parts:
            return perturb(attack, source, x, y, block_seed(request, copy, block))
        attacked = [to_float(part.read(block, copy), device) for part in opened]
        return Perturbed(blend(attack, x, attacked, block_seed(request, copy, block)), torch.zeros_like(y))

    attributes = source_attributes(model) | {"precision": source.precision, "device": device.type}
    fill_store(folder, request, clean, attack_block, lambda x: source.logits(x).argmax(1), attributes, shard)
