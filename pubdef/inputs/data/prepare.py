"""The task that some data poses: its classes, its shape, and the preprocessing that reads it."""

from pubdef.inputs.data.dataset import Dataset
from pubdef.inputs.data.pixels import file_shape
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.shapes import task_shape
from pubdef.inputs.data.transforms import Transform, reader
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Decoding, Task
from pubdef_core.errors import PubDefError


def first_size(dataset: Dataset, spec: DataSpec) -> tuple[int, int]:
    """Height and width of a test picture as it was saved."""
    part = dataset.parts.get("test") or dataset.parts["train"]
    return (dataset.shape or file_shape(dataset.root / (part.files or "")[0], spec.upright))[1:]


def own_transform(
    dataset: Dataset, spec: DataSpec, owner: ModelSpec | None, shape: tuple[int, ...]
) -> Transform | None:
    """A model whose preprocessing gives another size than the task's resizes the stored images itself."""
    own = reader(owner, spec, saved := first_size(dataset, spec)) if owner else None
    if own and own.size != shape[1:] and saved != shape[1:] and not spec.image_size:
        raise PubDefError(
            f"The model takes images of {own.size[0]}×{own.size[1]}, and they would be stored at "
            f"{shape[1]}×{shape[2]}. Set data.image_size to {list(own.size)}."
        )
    if spec.crop == "own" and not (own and own.size == shape[1:]):
        raise PubDefError(
            "The images are to be read by the model's own preprocessing. Give that as its 'preprocess', "
            "at the size of data.image_size, or set data.crop. An export's native/ folder brings its own."
        )
    return own if own and own.size == shape[1:] else None


def task_of(dataset: Dataset, spec: DataSpec, owner: ModelSpec | None, *, check_all: bool = False) -> Task:
    shape, keys = task_shape(dataset, spec, check_all=check_all), spec.decoding.settings()
    if own := own_transform(dataset, spec, owner, shape):
        turns = {"upright": True} if owner and owner.huggingface and not owner.preprocess else {}
        keys = turns | keys | own.decoding.settings()
    return Task(
        classes=dataset.classes.names,
        shape=shape,
        imagenet_indices=dataset.classes.imagenet_indices,
        dataset=spec.name,
        decoding=Decoding(**keys) if keys else None,
    )
