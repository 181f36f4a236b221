"""The jobs that fill a store of perturbations, a block at a time."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pubdef_core.attacks.blend import blend
from pubdef_core.attacks.perturb import Perturbed, perturb
from pubdef_core.attacks.surrogate import PROBE_IMAGES, Surrogate, no_gradient_error
from pubdef_core.data.crops import crop_and_flip, draw_crops, padding
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.data.tensors import to_float
from pubdef_core.data.writer import DeltaWriter
from pubdef_core.devices import Batcher, is_out_of_memory, job_device
from pubdef_core.errors import PubDefError
from pubdef_core.models.card import read_card
from pubdef_core.models.folder import load_model, load_target
from pubdef_core.models.predict import example_from
from pubdef_core.models.randomness import seeded
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed
from pubdef_core.study.attacks import FEATURE_ATTACKS
from pubdef_core.study.requests import Request

BlockAttack = Callable[[Tensor, Tensor, int, int, slice], Perturbed]
"""Takes images and labels, their copy and block numbers, and which of the block's rows they are."""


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
    """Attack every block that `folder` does not hold yet. Reading and writing run behind the computing.

    A block that does not fit in memory is attacked in pieces.
    """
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

    def attack_rows(images: np.ndarray, copy: int, block: int, rows: slice) -> list[np.ndarray]:
        """The perturbations, which images were stuck and, except for training, the source's answers."""
        x = to_float(images[rows], device)
        y = torch.from_numpy(clean.labels[clean.rows(block)][rows]).to(device)
        try:
            result = attack_block(x, y, copy, block, rows)
        except PubDefError as error:
            # Where one image's pass finds no room, it may be the rest of the block that fills the memory.
            if len(x) > 1 and error.__cause__ and is_out_of_memory(error.__cause__):
                raise MemoryError from error
            raise
        delta = (result.images - x) * 255
        columns = [delta if writer.floats else delta.round().to(torch.int8), result.stuck]
        with seeded(block_seed(request, copy, block), device):
            columns += [predict(result.images)] if request.split != "train" else []
        return [column.cpu().numpy() for column in columns]

    units, pieces = writer.missing(shard), Batcher(clean.block_size)
    with ThreadPoolExecutor(1) as disk:
        loading = [disk.submit(load, *unit) for unit in units[:1]]
        writing: Future[None] | None = None
        for number, (copy, block) in enumerate(track(units, f"{request.attack.name} on {request.source}")):
            images, crops = loading.pop().result()
            loading += [disk.submit(load, *unit) for unit in units[number + 1 : number + 2]]
            columns = zip(*pieces.map(partial(attack_rows, images, copy, block), len(images)), strict=True)
            delta, stuck, *predicted = map(np.concatenate, columns)
            if writing:
                writing.result()
            writing = disk.submit(writer.write, copy, block, delta, crops, stuck, next(iter(predicted), None))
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
    white_box: bool = False,
) -> None:
    """Run one attack from one source. A blend reads the stores of its `parts` in place of attacking.

    A `white_box` attack is on a target, with all its outputs. A model with no gradient leaves test images as
    they are, and the store says so: its own white-box cell is then empty, and `score` refuses any other.
    """
    device, clean, attack = job_device(), ImageStore(images), request.attack
    # C&W stops on the boundary, so it must compute just as scoring does.
    precision = "float32" if attack.method == "cw" else request.precision
    torch.backends.cudnn.allow_tf32 = precision != "float32"
    # The probe is always the first block, so that every shard and every resumed job choose one precision.
    attacked_model = load_target(model) if white_box else load_model(model)
    source = Surrogate(attacked_model, example_from(clean, device, PROBE_IMAGES), precision, attack.samples)
    if source.no_gradient and request.split != "test":
        raise no_gradient_error(f"The source '{request.source}'", source.no_gradient)
    if attack.method not in (*FEATURE_ATTACKS, "cw"):  # C&W's batch shrinks, and each size would recompile.
        source.compile_if_repaid(
            request.count(len(clean)) * request.copies * attack.passes / shard[1], device
        )
    opened = [AttackStore(part, clean) for part in parts]

    def attack_block(x: Tensor, y: Tensor, copy: int, block: int, rows: slice) -> Perturbed:
        if source.no_gradient:
            return Perturbed(x, torch.ones_like(y))
        seed = block_seed(request, copy, block)
        seed = derive_seed(seed, rows.start) if rows.start else seed
        if not parts:
            return perturb(attack, source, x, y, seed)
        attacked = [to_float(part.read(block, copy)[rows], device) for part in opened]
        return Perturbed(blend(attack, x, attacked, seed), torch.zeros_like(y))

    attributes = source_attributes(model) | {"precision": source.precision, "device": device.type}
    attributes |= {"no_gradient": source.no_gradient} if source.no_gradient else {}
    fill_store(folder, request, clean, attack_block, lambda x: source.logits(x).argmax(1), attributes, shard)
