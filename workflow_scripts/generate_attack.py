"""Fills a store with one attack from one source."""

import json
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from pubdef_core.artifacts import link_file
from pubdef_core.attacks.attacker import Attacker, Columns
from pubdef_core.attacks.fast_copies import PROBE_IMAGES
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.crops import crop_and_flip, draw_crops, padding
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.data.writer import SHARD_NOTE, DeltaWriter
from pubdef_core.devices import job_device
from pubdef_core.models.card import read_card
from pubdef_core.models.folder import load_model, load_target
from pubdef_core.models.predict import example_from
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed
from pubdef_core.study.requests import Request


def merge_shards(folder: Path, *, request: Request, images: Path, shards: Sequence[Path]) -> None:
    writer = DeltaWriter(folder, request, ImageStore(images))
    for number, shard in enumerate(shards):
        for name, array in writer.arrays.items():
            part = Chunked(shard, name)
            for index in list(array.indices())[number :: len(shards)]:
                part.read(*index)  # Raises if the chunk is missing or corrupted.
                array.file(*index).parent.mkdir(parents=True, exist_ok=True)
                link_file(part.file(*index), array.file(*index))
    writer.finish(json.loads((shards[0] / SHARD_NOTE).read_bytes()), whole=True)


def generate_attack(
    folder: Path,
    *,
    request: Request,
    model: Path,
    images: Path,
    parts: Sequence[Path] = (),
    shard: tuple[int, int] = (0, 1),
    shards: Sequence[Path] = (),
    white_box: bool = False,
) -> None:
    """Attack every block that `folder` does not hold yet. Reading and writing run behind the computing.

    `request.attack` holds the method, the steps and the budget. A store with `shards` only joins them.
    A blend reads the stores of its `parts`. A `white_box` attack is on a target, with all its outputs. Where
    the model has no gradient the store says so: its white-box cell is empty, and `score` refuses others.
    """
    if shards:
        return merge_shards(folder, request=request, images=images, shards=shards)
    device, clean, card = job_device(), ImageStore(images), read_card(model)
    attacked = load_target(model) if white_box else load_model(model)
    attacker = Attacker(attacked, example_from(clean, device, PROBE_IMAGES), request, white_box=white_box)
    writer, source, shape = DeltaWriter(folder, request, clean), attacker.source, clean.task.shape
    if not white_box:
        source.compile_if_repaid(writer.samples * request.copies * request.attack.passes / shard[1], device)
    opened = [AttackStore(part, clean) for part in parts]

    def load(copy: int, block: int) -> tuple[np.ndarray, Columns]:
        pixels = clean.read(block)[: writer.samples - clean.rows(block).start]
        if not writer.cropped:
            return pixels, {}
        # Every attack on one source sees the same crops, so that their perturbations can be blended.
        rng = np.random.default_rng(derive_seed(request.seed, "crop", request.source, copy, block))
        crops = draw_crops(rng, pixels.shape, shape, shift=padding(shape) * request.crop, flip=request.flip)
        return crop_and_flip(pixels, crops, shape), {"crop": crops}

    units = writer.missing(shard)
    with ThreadPoolExecutor(1) as disk:
        loading = [disk.submit(load, *unit) for unit in units[:1]]
        writing: Future[None] | None = None
        for number, (copy, block) in enumerate(track(units, f"{request.attack.name} on {request.source}")):
            pixels, columns = loading.pop().result()
            loading += [disk.submit(load, *unit) for unit in units[number + 1 : number + 2]]
            labels, blended = clean.labels[clean.rows(block)], [part.read(block, copy) for part in opened]
            columns |= attacker.attack(pixels, labels, block, copy, blended)
            if writing:
                writing.result()
            writing = disk.submit(writer.write, copy, block, columns)
        if writing:
            writing.result()
    attributes = {"source_digest": card["digest"], "source_identities": card["identities"]}
    attributes |= {"precision": source.precision, "device": device.type}
    attributes |= {"no_gradient": source.no_gradient} if source.no_gradient else {}
    writer.finish(attributes, whole=shard[1] == 1)
