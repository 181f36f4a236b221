"""Describes the task: its classes, and the shape of its images."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pubdef.inputs.data.pixels import check_range
from pubdef.inputs.data.prepare import task_of
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.readers.named import download
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.staleness import Rereading
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task
from pubdef_core.files import write_json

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
    left_out = set()
    if not task.decoding:  # Even a null would change the file's hash, and with it later fingerprints.
        left_out.add("decoding")
    write_json(folder / "task.json", task.model_dump(mode="json", exclude=left_out))


def unchanged_data(folder: Path, *, spec: DataSpec, owner: ModelSpec) -> Iterator[Path]:
    """Yield the task's `folder` and each store beside it, if the owner's preprocessing still gives it."""
    today = Rereading(spec, owner)
    if today.task == Task.model_validate_json((folder / "task.json").read_bytes()):
        yield folder
    for store in sorted(folder.parent.glob("*.zarr")):
        with suppress(Exception):  # Its job meets the same fault, and reports it.
            if today.matches(ImageStore(store)):
                yield store
