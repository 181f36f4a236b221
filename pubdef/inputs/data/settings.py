"""The `data` section of a study."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pubdef_core.data.task import Decoding
from pubdef_core.settings import Count, Function, Section, Size, Text

Split = Literal["train", "validation", "public", "test"]
DatasetName = Literal[
    "fashion-mnist-demo", "fashion-mnist", "mnist", "cifar10", "cifar100", "gtsrb", "imagenet"
]
MAX_SIDE = 1024
"""The longest side of a task's images. A block of them must fit in memory, with its gradients."""


class DataSpec(Decoding):
    name: DatasetName | None = None
    """A public data set."""
    npz: Path | None = None
    """A NumPy archive of `x_test` and `y_test`, and perhaps `x_train`, `y_train` and `classes`."""
    folder: Path | None = None
    """Image files."""
    function: Function | None = None
    """`FILE.py:FUNCTION`, which returns a torch or Hugging Face dataset, or one for each split."""
    root: Path | None = None
    """A local copy of the named data set."""

    labels: Path | None = None
    """For a flat folder, a table of each file's label."""
    label_base: Literal[0, 1] | None = None
    """The index of the first class in that table."""
    label_type: Literal["name", "index"] | None = None
    """Says how to read labels that could be either, as when the classes are named by numbers."""
    classes: Literal["imagenet"] | list[Text] | None = None
    """The classes in order. By default the data's own."""
    image_size: Size | None = None
    """By default the images' own if they share one of up to 256 pixels, and otherwise 224."""
    channels: Literal[1, 3] | None = None
    """By default 1 if every image is grey."""
    white_level: Annotated[Count, Field(le=65535)] | None = None
    """The value of white in 16-bit image files: 4095 for 12-bit data."""

    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Splits data that has test images only: this share stays, and the rest become training images."""
    test_size: Count | None = None
    """Use only this many test images."""
    train_size: Count | None = None
    """Use only this many training images."""
    validation_size: Count | None = None
    """By default a tenth of the training images."""
    public_size: Annotated[int, Field(ge=0)] = 0
    """Training images set aside for the attacker's sources and twins. The defender never sees them."""

    flip: bool | None = None
    """Whether a mirrored image keeps its label. Named data sets know. Of other images, a model that
    training starts from is asked, and with none they are not mirrored."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.name, self.npz, self.folder, self.function)) != 1:
            raise ValueError("give exactly one of 'name', 'npz', 'folder' and 'function'")
        if self.root and not self.name:
            raise ValueError("'root' goes with 'name'. For your own images use 'folder'")
        if self.labels and not self.folder:
            raise ValueError("'labels' goes with 'folder'")
        if self.label_type == "name" and self.label_base is not None:
            raise ValueError("'label_base' is for labels that are indices, and 'label_type' says 'name'")
        if isinstance(self.classes, list):
            if len(self.classes) < 2:
                raise ValueError("'classes' needs at least two names")
            repeated = [name for name, count in Counter(self.classes).items() if count > 1]
            if repeated:
                raise ValueError(f"'classes' lists '{repeated[0]}' twice. Give each class its own name")
        if self.image_size and max(self.image_size) > MAX_SIDE:
            raise ValueError(f"'image_size' is at most {MAX_SIDE} pixels a side")
        return self

    @property
    def decoding(self) -> Decoding:
        return Decoding(**self.model_dump(include=set(Decoding.model_fields)))

    @property
    def mirrors(self) -> bool:
        """Whether training may mirror images. Unless `flip_is_known`, it must first test that on a model."""
        if self.flip is not None:
            return self.flip
        return self.name not in ("mnist", "gtsrb")

    @property
    def flip_is_known(self) -> bool:
        return self.name is not None or self.flip is not None


class DatasetInfo(Section):
    """What planning knows of the data without decoding it. Sizes are estimates while the data is absent."""

    classes: int
    shape: tuple[int, int, int]
    sizes: dict[Split, int]
    """Images in each split; 0 where there is no such split."""
    copies: int = 0
    """Test images that are left out, as copies of training, validation or other test images."""
    untested: list[str] | None = None
    """The classes that have images, and no test image."""
    fair_sample: int | None = None
    """How many of the first test images it takes to meet the rare classes."""
    signature: str
    """Changes when the user's files do. It does not depend on where they lie."""
    missing: str | None = None
    """Why a real run cannot start, such as a file that is not there. A dry run goes on regardless."""
