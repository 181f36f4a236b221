"""Fills a store with one attack from one source."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from torch import nn

from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.deployed import load_deployed
from pubdef.inputs.models.folder import load_model
from pubdef.user_code import own_function
from pubdef_core.attacks.attacker import Attacker, Columns
from pubdef_core.attacks.fast_copies import PROBE_IMAGES
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.writer import SHARD_NOTE, DeltaWriter
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.crops import crop_and_flip, draw_crops, padding
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import job_device
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.predict import example_from
from pubdef_core.models.settings import Policy
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed, digest


def _all_counted(stores: Iterable[Path | None]) -> bool:
    """Whether these stores record their passes. Those of training images and of earlier releases do not."""
    return all((store / "passes").exists() for store in stores if store)


def merge_shards(
    folder: Path, *, request: Request, images: Path, shards: Sequence[Path], pack: int | None
) -> None:
    """Join the shards of a large attack into one store."""
    writer = DeltaWriter(folder, request, ImageStore(images), pack, counted=_all_counted(shards))
    for number, shard in enumerate(shards):
        writer.take_over(shard, (number, len(shards)))
    writer.finish(json.loads((shards[0] / SHARD_NOTE).read_bytes()), whole=True)


def _source(folders: Sequence[Path]) -> nn.Module:
    """Load a model, or several as an ensemble with their logits averaged."""
    members = [load_model(folder) for folder in folders]
    if len(members) == 1:
        return members[0]
    return Ensemble(members, Policy(rule="mean-logits"))


def _origin(folders: Sequence[Path]) -> dict[str, object]:
    """Return the attributes by which a store names the weights that it was made from."""
    cards = [read_card(folder) for folder in folders]
    digests = [card["digest"] for card in cards]
    return {
        "source_digest": digests[0] if len(cards) == 1 else digest(digests),
        "source_identities": [identity for card in cards for identity in card["identities"]],
    }


def _stored_rows(store: AttackStore | None, block: int, names: Iterable[str]) -> Columns:
    """Read what a store of the first images holds of one block, which may be nothing."""
    if store is None or block not in store.blocks:
        return {}
    return {name: Chunked(store.path, name).read(0, block)[0] for name in names}


def _fill(
    writer: DeltaWriter,
    units: Sequence[tuple[int, int]],
    load: Callable[[int, int], tuple[np.ndarray, Columns]],
    attack: Callable[[int, int, np.ndarray], Columns],
    title: str,
) -> None:
    """Load, attack and write each (copy, block). The next load and the last write run behind the attack."""
    if not units:
        return
    with ThreadPoolExecutor(1) as disk:
        loading = disk.submit(load, *units[0])
        writing: Future[None] | None = None
        for number, (copy, block) in enumerate(track(units, title)):
            pixels, columns = loading.result()
            if number + 1 < len(units):
                loading = disk.submit(load, *units[number + 1])
            columns |= attack(copy, block, pixels)
            if writing:
                writing.result()
            writing = disk.submit(writer.write, copy, block, columns)
        if writing:
            writing.result()


def generate_attack(
    folder: Path,
    *,
    request: Request,
    model: Path | Sequence[Path],
    images: Path,
    parts: Sequence[Path] = (),
    first: Path | None = None,
    shard: tuple[int, int] = (0, 1),
    shards: Sequence[Path] = (),
    pack: int | None = None,
    white_box: bool = False,
) -> None:
    """Attack every block that `folder` does not hold yet.

    `request.attack` holds the method, the steps and the budget. Several models are attacked as an ensemble.
    A blend combines the stores of its `parts`, and a longer run goes on from its one part. `first` holds the
    same attack on the first images, which are copied. A store with `shards` only joins them.
    `pack` is the number of blocks in a file, if that is more than one.

    A `white_box` attack is on a target, with all its outputs. Where the model has no gradient the store says
    so: its white-box cell is empty, and `score` refuses others.
    """
    if shards:
        merge_shards(folder, request=request, images=images, shards=shards, pack=pack)
        return
    device = job_device()
    clean = ImageStore(images)
    folders = [model] if isinstance(model, Path) else model
    attacked: nn.Module
    if white_box:
        attacked, rule = load_deployed(folders[0])
    else:
        attacked = _source(folders)
        rule = None
    probe = example_from(clean, device, PROBE_IMAGES)
    function = None
    if request.attack.function:
        function = own_function(request.attack.function)
    attacker = Attacker(attacked, probe, request, white_box=white_box, abstention=rule, function=function)
    counted = not request.for_training and _all_counted([first, *parts])
    writer = DeltaWriter(folder, request, clean, pack, counted=counted)
    source = attacker.source
    shape = clean.task.shape
    _, shard_count = shard
    if not white_box:
        passes = writer.samples * request.copies * request.attack.passes
        source.compile_if_repaid(passes / shard_count, device)
    opened = [AttackStore(part, clean) for part in parts]
    first_store = None
    if first:
        first_store = AttackStore(first, clean)

    def attack(copy: int, block: int, pixels: np.ndarray) -> Columns:
        """Attack the images of a block that `first` does not hold, and copy the others."""
        copied = _stored_rows(first_store, block, writer.arrays)
        rest = slice(len(copied.get("delta", ())), len(pixels))
        if rest.start == rest.stop:
            return copied
        labels = clean.labels[clean.rows(block)][rest]
        earlier = [part.read(block, copy)[rest] for part in opened]
        made = attacker.attack(pixels[rest], labels, block, copy, earlier)
        if counted:
            for part in parts:  # What it builds on is part of its cost.
                made["passes"] += Chunked(part, "passes").read(copy, block)[0][rest]
        for name in made.keys() & copied:
            made[name] = np.concatenate([copied[name], made[name]])
        return made

    def load(copy: int, block: int) -> tuple[np.ndarray, Columns]:
        """Read a block's clean images. For training they are cropped, and the crops are a column."""
        pixels = clean.read(block)[: writer.samples - clean.rows(block).start]
        if not writer.cropped:
            return pixels, {}
        # Every attack on one source sees the same crops, so that their perturbations can be blended.
        rng = np.random.default_rng(derive_seed(request.seed, "crop", request.source, copy, block))
        crops = draw_crops(rng, pixels.shape, shape, shift=padding(shape) * request.crop, flip=request.flip)
        return crop_and_flip(pixels, crops, shape), {"crop": crops}

    _fill(writer, writer.missing(shard), load, attack, f"{request.attack.name} on {request.source}")
    attributes = _origin(folders) | {"precision": source.precision, "device": device.type}
    if source.no_gradient:
        attributes["no_gradient"] = source.no_gradient
    writer.finish(attributes, whole=shard_count == 1)
