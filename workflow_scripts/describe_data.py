"""Describes the task: its classes, and the shape of its images."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.data.pixels import check_range
from pubdef_core.data.prepare import task_of
from pubdef_core.data.readers import read_dataset
from pubdef_core.data.readers.named import download
from pubdef_core.data.staleness import Rereading
from pubdef_core.data.stores import ImageStore
from pubdef_core.study.data import DataSpec, Task
from pubdef_core.study.models import ModelSpec

_RANGE_SAMPLE = 100
"""About how many files tell whether 16-bit images use their range."""


def describe_data(folder: Path, *, spec: DataSpec, owner: ModelSpec | None = None) -> None:
    """Download the data if need be, and write `task.json`."""
    download(spec)
    dataset = read_dataset(spec)
    if not spec.white_level:
        files = [file for part in dataset.parts.values() for file in part.files or ()]
        check_range([dataset.root / file for file in files[:: max(1, len(files) // _RANGE_SAMPLE)]])
    task = task_of(dataset, spec, owner, check_all=True)
    write_json(
        folder / "task.json", task.model_dump(mode="json", exclude=None if task.reading else {"reading"})
    )


def unchanged_data(folder: Path, *, spec: DataSpec, owner: ModelSpec) -> Iterator[Path]:
    """Of the task in `folder` and the stores beside it, those that the owner's function still gives."""
    today = Rereading(spec, owner)
    if today.task == Task.model_validate_json((folder / "task.json").read_bytes()):
        yield folder
    for store in sorted(folder.parent.glob("*.zarr")):
        with suppress(Exception):  # Its job meets the same fault, and reports it.
            if today.matches(ImageStore(store)):
                yield store
