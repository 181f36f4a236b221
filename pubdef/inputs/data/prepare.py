"""Builds the `Task` for some data: its classes, its shape, and how its pictures are decoded."""

from pubdef.inputs.data.dataset import Dataset
from pubdef.inputs.data.pixels import file_shape
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.shapes import task_shape
from pubdef.inputs.data.transforms import Transform, reader
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Decoding, Task
from pubdef_core.errors import PubDefError


def first_size(dataset: Dataset, spec: DataSpec) -> tuple[int, int]:
    """Height and width of the first test picture, before any resizing."""
    if dataset.shape:
        return dataset.shape[1:]
    part = dataset.parts.get("test") or dataset.parts["train"]
    assert part.files
    return file_shape(dataset.root / part.files[0], spec.upright)[1:]


def own_transform(
    dataset: Dataset, spec: DataSpec, owner: ModelSpec | None, shape: tuple[int, ...]
) -> Transform | None:
    """The preprocessing of the model `owner`, if that is what turns the pictures into stored images.

    If it gives another size than the task's, it is not: the model then resizes the stored images itself.
    """
    size = shape[1:]
    if owner:
        original_size = first_size(dataset, spec)
        own = reader(owner, spec, original_size)
        if own and own.size == size:
            return own
        if own and original_size != size and not spec.image_size:
            raise PubDefError(
                f"The model takes images of {own.size[0]}×{own.size[1]}, and they would be stored at "
                f"{shape[1]}×{shape[2]}. Set data.image_size to {list(own.size)}.",
                keys=["data.image_size"],
            )
    if spec.crop == "own":
        raise PubDefError(
            "The images are to be read by the model's own preprocessing, but it has none that gives "
            f"{shape[1]}×{shape[2]}. Give that function as its 'preprocess' and its size as data.image_size, "
            "or set data.crop. For an export, give its native/ folder, which includes the preprocessing.",
            keys=["preprocess", "data.image_size", "data.crop"],
        )
    return None


def task_of(dataset: Dataset, spec: DataSpec, owner: ModelSpec | None, *, check_all: bool = False) -> Task:
    """`owner` is the model whose preprocessing decodes the pictures. `check_all` is as in `task_shape`."""
    shape = task_shape(dataset, spec, check_all=check_all)
    keys = spec.decoding.settings()
    own = own_transform(dataset, spec, owner, shape)
    if own:
        if owner and owner.huggingface and not owner.preprocess:
            keys = {"upright": True} | keys  # transformers turns a file by its EXIF tag when it loads it.
        keys = keys | own.decoding.settings()
    return Task(
        classes=dataset.classes.names,
        shape=shape,
        imagenet_indices=dataset.classes.imagenet_indices,
        dataset=spec.name,
        decoding=Decoding(**keys) if keys else None,
    )
