"""The jobs that score a model on clean and attacked images."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from pubdef.plan.attacks import STORED_BYTES
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef.study.requests import Cell
from pubdef_core.data.layout import STORE_FILES

FILES_PER_CELL = 5
"""Two arrays, their folders, and an entry in the cache of predictions."""


def final_scores(defense: str) -> Path:
    return Path(f"predictions/test/{defense}.zarr")


def checks_behind(plan: Plan, defenses: Iterable[Path], cells: Iterable[Cell]) -> list[Path]:
    """List the checks of the defenses, and of those of the study's sources that are in these cells."""
    names = dict.fromkeys(cell.source for cell in cells if cell.source in plan.study.sources)
    sources = [plan.source(name) for name in names]
    return plan.checks_before([*defenses, *sources], "test")


def define_scores(
    plan: Plan,
    output: str | Path,
    model: Path,
    split: str,
    cells: list[Cell],
    limit: int | None = None,
    *,
    rungs: Sequence[Path] = (),
) -> Path:
    """Define a model's predictions on the first `limit` images of a split, clean and under each cell.

    In a search, `rungs` are the model's scores so far.
    """
    if split == "validation":
        limit = plan.study.validation_images
    count = min(plan.sizes[split], limit or math.inf)
    cost = Cost(
        passes=count * (len(cells) + 1) * plan.networks(model) / 3,
        devices=plan.devices(model),
        files=STORE_FILES + FILES_PER_CELL * len(cells),
        read=count * len(cells) * plan.pixels * STORED_BYTES,
    )
    spec = None
    if plan.is_function(model):  # It has no check of its own, and is checked as it is scored.
        spec = plan.spec(model)
    plan.jobs[Path(output)] = Job(
        "score",
        inputs={"model": model, "images": plan.images(split), "attacks": cells, "rungs": rungs},
        settings={"cells": cells, "seed": plan.study.seed, "limit": limit},
        cost=cost,
        checks=plan.checks_before([model], split),
        extras={"after": None, "spec": spec},
    )
    return Path(output)
