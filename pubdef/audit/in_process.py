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
    """Make the paths of a value's artifacts absolute, so that the working folder need not change."""
    if isinstance(value, Path):
        return results / value
    if isinstance(value, BaseModel):
        return value.model_copy(update=_under(results, dict(value)))
    if isinstance(value, Mapping):
        return {key: _under(results, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_under(results, item) for item in value]
    return value


def _flushes_denormals() -> bool:
    """Whether torch rounds the tiniest floats to zero. It has a setter for that, and no getter."""
    return torch.tensor(1e-40).mul(1).item() == 0


def _current_gpu(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    return torch.cuda.current_device()


@contextmanager
def temporary_results(device: torch.device) -> Iterator[Path]:
    """Yield an empty results folder. What jobs change in their process is put back afterwards."""
    was_flushing = _flushes_denormals()
    variables = {DEVICE_VARIABLE: device.type, "LOCAL_RANK": str(_current_gpu(device))}
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, variables), matplotlib.rc_context():
        try:
            yield Path(scratch, "audit")  # Jobs look for stores in the folders beside it.
        finally:
            torch.set_flush_denormal(was_flushing)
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
    """Write the task and the test store, in place of the jobs that read the data. `images` are uint8."""
    write_json(results / TASK / "task.json", task.model_dump(mode="json"))
    size = block_size(task.shape)
    blocks = [images[start : start + size] for start in range(0, len(images), size)]
    store = results / "data/test.zarr"
    store_checksums(store, checksums)
    write_images(store, blocks, labels=labels, index=index, shape=task.shape, task=task, attributes={})


def _identity(model: Callable[..., Any]) -> str:
    """Hash a model's weights, or else the object's address."""
    if isinstance(model, nn.Module) and any(parameter.ndim > 1 for parameter in model.parameters()):
        return weights_identity(model)
    return digest(id(model))


def supply_model(
    folder: Path,
    model: Callable[..., Any],
    warnings: Sequence[str] = (),
    abstention: Abstention | None = None,
) -> None:
    """Write a model's folder, in place of the job that fetches it. It only points to `IN_MEMORY`."""
    identity = _identity(model)
    IN_MEMORY[str(folder)] = model
    folder.mkdir(parents=True)
    card: dict[str, Any] = {
        "in_memory": str(folder),
        "identities": [identity],
        "digest": digest(identity, id(model)),
    }
    if abstention:
        card["abstention"] = abstention.settings()
    write_card(folder, card, {"warnings": list(warnings)})


def make(plan: Plan, results: Path, output: Path) -> Path:
    """Run the job for `output`, after those that it needs. Return where the output lies."""
    place = results / output
    if place.exists():
        return place
    if plan.search and plan.jobs[output].waits_for_search:
        plan.search.follow(partial(make, plan, results), plan.jobs[output]["rung"])
    job = plan.jobs[output]  # Only now, since following the search defines it anew.
    for needed in (*job.checks, *job.reads):
        make(plan, results, needed)

    say(doing(output, job))
    folder = place if job.writes_folder else place.parent
    folder.mkdir(parents=True, exist_ok=True)
    arguments = _under(results, job.arguments)
    call_script(Job(job.script, arguments, extras={"results": results}), place)
    if plan.search and job.script == "climb":
        say(after_rung(plan.search.ladder, place))
    return place
