"""The classes and the shape of the images, and how pictures were decoded. It imports no torch."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from pubdef_core.settings import Number, Section

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "bilinear-aliased"]
INTERPOLATIONS = get_args(Interpolation)


def _spell_centre(value: object) -> object:
    return "centre" if value == "center" else value


Crop = Annotated[Literal["centre", "stretch", "own"], BeforeValidator(_spell_centre)]


class Decoding(Section):
    """How a picture becomes the task's pixels."""

    crop: Crop | None = None
    """`centre` scales the short side and cuts the long one, `stretch` scales both, and `own` calls the
    model's preprocessing. By default `own` if there is one, else `stretch` up to 64×64, else `centre`."""
    crop_share: Annotated[Number, Field(ge=0.25, le=1)] | None = None
    """The middle part of the scaled picture that is kept. By default 7/8 for a large `centre`, else 1."""
    interpolation: Interpolation | None = None
    """By default `bilinear`. All are Pillow's but `bilinear-aliased`, which is OpenCV's and TensorFlow's."""
    background: Literal["white", "black"] | None = None
    """What shows through where a picture is transparent. By default the alpha channel is dropped."""
    upright: bool | None = None
    """Turn pictures by their EXIF tag. By default only for a `huggingface` model, as its pipeline does."""

    @property
    def sets_geometry(self) -> bool:
        return bool(self.crop not in (None, "own") or self.crop_share or self.interpolation)


class Task(Section):
    """A classification task: the classes that a model must predict, and the images that it gets."""

    classes: list[str]
    shape: tuple[int, int, int]
    """Channels, height and width of a test image."""
    imagenet_indices: list[int] | None = None
    """Each class's index among ImageNet's 1,000, where the data says so."""
    dataset: str | None = None
    """The named data set that the images come from, if any."""
    decoding: Decoding | None = Field(None, validation_alias="reading", serialization_alias="reading")
    """How the pictures were decoded, if not in the default way."""
