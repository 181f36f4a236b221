"""Describes the task: its classes, and the shape of its images."""

from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.data.pixels import check_range
from pubdef_core.data.prepare import task_of
from pubdef_core.data.readers import read_dataset
from pubdef_core.data.readers.named import download
from pubdef_core.study.data import DataSpec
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
