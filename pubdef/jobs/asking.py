"""Scores a `predict` function. It is sent each image once, and its answers so far survive a kill."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pubdef.artifacts import remove
from pubdef.credentials import scrub
from pubdef.inputs.models.refusals import RefusingReplies
from pubdef.inputs.models.replies import Replies
from pubdef.jobs.cache import PredictionCache
from pubdef.user_code import imported, parse
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.data.task import Task
from pubdef_core.devices import seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.serving import serve, whole_levels
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed, digest

BATCH = 32
"""Images in one call. One batch is asked again on resuming."""
PAUSES = (1, 4, 15, 40)
"""Seconds to wait before each retry of a busy service. Together they outlast a per-minute rate limit."""


class Batch(NamedTuple):
    """The images of one call: samples `start` to `stop` of the store with this number, within one block."""

    store: int
    start: int
    stop: int


def discard(folder: Path) -> None:
    """Delete the kept answers. They are renamed first, so that a kill cannot leave some of them in use."""
    stale = folder.with_suffix(".stale")
    remove(stale)
    if folder.exists():
        remove(folder.rename(stale))


def _batches(clean: ImageStore, stores: int, count: int) -> Iterator[Batch]:
    """Cover the first `count` images of each store."""
    for store in range(stores):
        for rows in map(clean.rows, clean.blocks):
            end = min(rows.stop, count)
            for start in range(rows.start, end, BATCH):
                yield Batch(store, start, min(start + BATCH, end))


def _is_busy(error: Exception) -> bool:
    """Whether it stands for HTTP's 429 or 5xx, as requests, httpx, urllib or aiohttp raise them."""
    holders = (error, getattr(error, "response", None))
    statuses = [getattr(holder, name, None) for holder in holders for name in ("status_code", "status")]
    return any(isinstance(status, int) and (status == 429 or 500 <= status < 600) for status in statuses)


def _patiently(function: Callable[[np.ndarray], Any], images: np.ndarray) -> Any:
    """Call the function, and retry after each of the `PAUSES` while its service is busy."""
    for pause in PAUSES:
        try:
            return function(images.copy())
        except Exception as error:  # It is someone else's code.
            if not _is_busy(error):
                raise
        time.sleep(pause)
    return function(images.copy())


def _replies(config: ModelConfig, task: Task) -> Replies:
    classes = config.options["classes"]
    answer = config.options["answer"]
    output = config.options.get("output")
    if config.abstention:
        return RefusingReplies(config.abstention, task, classes, answer, output=output)
    return Replies(task, classes, answer, narrow=bool(config.narrow), output=output)


def ask_cells(
    config: ModelConfig,
    clean: ImageStore,
    stores: Sequence[AttackStore | ImageStore],
    count: int,
    seed: int,
    folder: Path,
) -> list[np.ndarray]:
    """The function's classes on the first `count` images of each store, as (1, sample) arrays.

    Its answers are kept in `folder`. A later call goes on from them, if it gets one batch's answers again.
    """
    name = config.options["function"]
    replies = _replies(config, clean.task)
    batches = list(_batches(clean, len(stores), count))
    model = digest(config.settings(), seed)
    read_block = lru_cache(1)(lambda store, block: stores[store].read(block))

    def key(batch: Batch) -> str:
        return digest(model, stores[batch.store].attributes["digest"], [batch.start, batch.stop])

    def ask(function: Callable[[np.ndarray], Any], batch: Batch) -> np.ndarray:
        store = stores[batch.store]
        block, offset = divmod(batch.start, clean.block_size)
        images = whole_levels(read_block(batch.store, block)[offset : offset + batch.stop - batch.start])
        if config.serving:
            images = serve(images, config.serving)
        try:
            with seeded(derive_seed(seed, store.attributes["digest"], batch.start), torch.device("cpu")):
                reply = _patiently(function, images.transpose(0, 2, 3, 1))
            return replies.read(reply, len(images))
        except (Exception, SystemExit) as error:  # It is someone else's code.
            cause = str(error)
            if not isinstance(error, PubDefError):
                cause = f"{type(error).__name__}: {error}."
            raise PubDefError(
                f"{name} failed on images {batch.start} to {batch.stop - 1} of {store.path}: {scrub(cause)} "
                "Its answers so far are kept, and the next run goes on from here."
            ) from error

    def mistakes(batch: Batch) -> int:
        return int((answers[batch][0] != clean.labels[batch.start : batch.stop]).sum())

    kept = PredictionCache(folder)
    answers: dict[Batch, np.ndarray] = {}
    for batch in batches:
        found = kept.get(key(batch))
        if found is not None:
            answers[batch] = found

    with imported(*parse(name)) as (function, _):
        if answers:
            # The service may have changed. Two versions of a model differ most in what they get wrong.
            hardest = max(answers, key=mistakes)
            if not np.allclose(ask(function, hardest), answers[hardest], 1e-4, 1e-4, equal_nan=True):
                discard(folder)
                answers.clear()
        for batch in track([batch for batch in batches if batch not in answers], f"asking {name}, batch"):
            answers[batch] = ask(function, batch)
            kept.put(key(batch), answers[batch])
    classes = replies.settle(np.concatenate([answers[batch] for batch in batches], 1))
    return list(classes.reshape(-1, 1, count))
