"""Runs a plan's jobs in the caller's process, around images and models that it holds."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import matplotlib
import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from pubdef.inputs.data.learnt import store_checksums
from pubdef.inputs.models.folder import IN_MEMORY, weights_identity, write_card
from pubdef.plan.job import Job
from pubdef.plan.plan import TASK, Plan
from pubdef.run.narration import after_rung, doing
from pubdef.run.scripts import call_script
from pubdef_core.data.layout import block_size
from pubdef_core.data.stores import write_images
from pubdef_core.data.task import Task
from pubdef_core.devices import DEVICE_VARIABLE
from pubdef_core.files import write_json
from pubdef_core.models.settings import Abstention
from pubdef_core.progress import say
from pubdef_core.provenance import digest


def _under(results: Path, value: Any) -> Any:
    """The value with its artifacts' paths made absolute, so that the working folder need not change."""
    if isinstance(value, Path):
        return results / value
    if isinstance(value, BaseModel):
        return value.model_copy(update=_under(results, dict(value)))
    if isinstance(value, Mapping):
        return {key: _under(results, item) for key, item in value.items()}
    return [_under(results, item) for item in value] if isinstance(value, list) else value


@contextmanager
def temporary_results(device: torch.device) -> Iterator[Path]:
    """Yields an empty results folder. What jobs change in their process is put back afterwards."""
    flushes, gpu = (
        not torch.tensor(1e-40).mul(1).item(),
        torch.cuda.current_device() if device.type == "cuda" else 0,
    )
    variables = {DEVICE_VARIABLE: device.type, "LOCAL_RANK": str(gpu)}
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, variables), matplotlib.rc_context():
        try:
            yield Path(scratch, "audit")  # Jobs look for stores in the folders beside it.
        finally:
            torch.set_flush_denormal(flushes)
            for key in [key for key in IN_MEMORY if key.startswith(scratch)]:
                del IN_MEMORY[key]


def supply_images(
    results: Path,
    task: Task,
    images: np.ndarray,
    labels: np.ndarray,
    index: np.ndarray,
    checksums: np.ndarray,
) -> None:
    """In place of the jobs that read the data. `images` are uint8."""
    write_json(results / TASK / "task.json", task.model_dump(mode="json"))
    blocks = np.split(images, range(block_size(task.shape), len(images), block_size(task.shape)))
    store = results / "data/test.zarr"
    store_checksums(store, checksums)
    write_images(store, blocks, labels=labels, index=index, shape=task.shape, task=task, attributes={})


def supply_model(
    folder: Path,
    model: Callable[..., Any],
    warnings: Sequence[str] = (),
    abstention: Abstention | None = None,
) -> None:
    """In place of the job that fetches a model. The folder holds no weights, and points to `IN_MEMORY`."""
    has_weights = isinstance(model, nn.Module) and any(p.ndim > 1 for p in model.parameters())
    identity = weights_identity(model) if has_weights else digest(id(model))  # type: ignore[arg-type]
    IN_MEMORY[str(folder)] = model
    folder.mkdir(parents=True)
    card = {"in_memory": str(folder), "identities": [identity], "digest": digest(identity, id(model))}
    rule = {"abstention": abstention.settings()} if abstention else {}
    write_card(folder, {**card, **rule}, {"warnings": list(warnings)})


def make(plan: Plan, results: Path, output: Path) -> Path:
    """Run the job for `output`, after those that it needs. Returns where it lies."""
    if (results / output).exists():
        return results / output
    if plan.search and plan.jobs[output].waits_for_search:
        plan.search.follow(partial(make, plan, results), plan.jobs[output]["rung"])
    job = plan.jobs[output]
    for needed in (*job.checks, *job.reads):
        make(plan, results, needed)

    say(doing(output, job))
    (results / (output if job.writes_folder else output.parent)).mkdir(parents=True, exist_ok=True)
    call_script(
        Job(job.script, _under(results, job.arguments), extras={"results": results}), results / output
    )
    if plan.search and job.script == "climb":
        say(after_rung(plan.search.ladder, results / output))
    return results / output
