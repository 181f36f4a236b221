"""Scoring a `predict` function: it is shown each image once, and what it has answered survives a kill."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pubdef.artifacts import remove
from pubdef.credentials import scrub
from pubdef.inputs.models.refusals import RefusingReplies
from pubdef.inputs.models.replies import Replies
from pubdef.jobs.cache import PredictionCache
from pubdef.user_code import imported, parse
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.serving import serve, whole_levels
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed, digest

BATCH = 32
"""Images in one call. One batch is asked again on resuming."""
PAUSES = (1, 4, 15, 40)
"""Seconds before each further call to a busy service. Together they outlast a limit by the minute."""
Unit = tuple[int, int, int]
"""A store's number, and the first and one past the last of some samples in one block."""


def discard(folder: Path) -> None:
    """All at once: after a kill, the answers that were left might be just those that still agree."""
    remove(stale := folder.with_suffix(".stale"))
    if folder.exists():
        remove(folder.rename(stale))


def _units(clean: ImageStore, stores: int, count: int) -> list[Unit]:
    blocks = [(rows.start, min(rows.stop, count)) for rows in map(clean.rows, clean.blocks)]
    batches = [
        (start, min(start + BATCH, end)) for first, end in blocks for start in range(first, end, BATCH)
    ]
    return [(store, *batch) for store in range(stores) for batch in batches]


def _is_busy(error: Exception) -> bool:
    """Whether it stands for HTTP's 429 or 5xx, as requests, httpx, urllib or aiohttp raise them."""
    holders = (error, getattr(error, "response", None))
    statuses = [getattr(holder, name, None) for holder in holders for name in ("status_code", "status")]
    return any(isinstance(status, int) and (status == 429 or 500 <= status < 600) for status in statuses)


def _patiently(function: Callable[[np.ndarray], Any], images: np.ndarray) -> Any:
    for pause in PAUSES:
        try:
            return function(images.copy())
        except Exception as error:  # It is someone else's code.
            if not _is_busy(error):
                raise
        time.sleep(pause)
    return function(images.copy())


def ask_cells(
    config: ModelConfig,
    clean: ImageStore,
    stores: Sequence[AttackStore | ImageStore],
    count: int,
    seed: int,
    folder: Path,
) -> list[np.ndarray]:
    """(1, sample) classes on the first `count` images of each store. Answers are kept in `folder`."""
    kept = PredictionCache(folder)
    options, name = config.options, config.options["function"]
    narrow, output = bool(config.narrow), options.get("output")
    replies = Replies(clean.task, options["classes"], options["answer"], narrow=narrow, output=output)
    if config.abstention:
        rule = config.abstention
        replies = RefusingReplies(rule, clean.task, options["classes"], options["answer"], output=output)
    units, model = _units(clean, len(stores), count), digest(config.settings(), seed)
    keys = {unit: digest(model, stores[unit[0]].attributes["digest"], unit[1:]) for unit in units}
    answers = {unit: found for unit in units if (found := kept.get(keys[unit])) is not None}
    read_block = lru_cache(1)(lambda store, block: stores[store].read(block))

    def ask(function: Callable[[np.ndarray], Any], unit: Unit) -> np.ndarray:
        store, start, stop = unit
        block, offset = divmod(start, clean.block_size)
        images = whole_levels(read_block(store, block)[offset : offset + stop - start])
        images = serve(images, config.serving) if config.serving else images
        try:
            with seeded(derive_seed(seed, stores[store].attributes["digest"], start), torch.device("cpu")):
                reply = _patiently(function, images.transpose(0, 2, 3, 1))
            return replies.read(reply, len(images))
        except (Exception, SystemExit) as error:  # It is someone else's code.
            cause = error if isinstance(error, PubDefError) else f"{type(error).__name__}: {error}."
            raise PubDefError(
                f"{name} failed on images {start} to {stop - 1} of {stores[store].path}: {scrub(str(cause))} "
                "Its answers so far are kept, and the next run goes on from here."
            ) from error

    def mistakes(unit: Unit) -> int:
        return int((answers[unit][0] != clean.labels[unit[1] : unit[2]]).sum())

    with imported(*parse(name)) as (function, _):
        if answers:
            # Two versions of a model differ most in what they get wrong.
            telling = max(answers, key=mistakes)
            if not np.allclose(ask(function, telling), answers[telling], 1e-4, 1e-4, equal_nan=True):
                discard(folder)
                answers.clear()
        for unit in track([unit for unit in units if unit not in answers], f"asking {name}, batch"):
            answers[unit] = ask(function, unit)
            kept.put(keys[unit], answers[unit])
    return list(replies.settle(np.concatenate([answers[unit] for unit in units], 1)).reshape(-1, 1, count))
