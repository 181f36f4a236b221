"""Field types and the base class that every section of a study shares."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pubdef_core.errors import suggest
from pubdef_core.study.threats import Linf, check_pixel_range

Group = Literal["normal", "linf", "l2", "corruption", "pubdef"]
GROUPS: tuple[Group, ...] = get_args(Group)[:4]
"""The paper's. The last holds published defenses of its kind, which the paper had no need of."""
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    """A mapping in the study file. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return values

    def settings(self) -> dict[str, Any]:
        """The keys that differ from their defaults, so that a key added in a later release reruns nothing."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _parse_fraction(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"give a number, not {str(value).lower()}")
    if not isinstance(value, str):
        return value
    try:
        numerator, slash, denominator = value.partition("/")
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"'{value}' is not a number such as 0.03 or a fraction such as 8/255") from None


def _check_linf(value: float) -> float:
    Linf(value).check()
    return value


def check_threshold(percent: float) -> float:
    """A gate of 0.9 would let nearly any model through, where 90% was meant."""
    if not 0 <= percent <= 100:
        raise ValueError("give a percentage from 0 to 100")
    if 0 < percent < 1:
        raise ValueError(
            f"give a percentage, such as {100 * percent:g} for {100 * percent:g}%, and not a share"
        )
    return percent


def _check_function(name: str) -> str:
    if not re.fullmatch(r".+\.py(@\w+)?:\w+", name):
        raise ValueError("write it as FILE.py:FUNCTION")
    return name


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name) or name.endswith((".", ".partial", ".zarr")):
        raise ValueError(
            f"{name!r} cannot name a folder in the results. Use up to 80 letters, digits and . _ + -, "
            "and start with a letter or a digit"
        )
    return name


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Number = Annotated[float, BeforeValidator(_parse_fraction)]
Share = Annotated[Number, Field(ge=0, le=1)]
PixelDistance = Annotated[Number, AfterValidator(check_pixel_range)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Budget = Annotated[Number, AfterValidator(_check_linf)]
"""In ℓ∞, whatever the study's norm."""
Function = Annotated[str, AfterValidator(_check_function)]
Count = Annotated[int, Field(ge=1, strict=True)]
Text = Annotated[str, BeforeValidator(_number_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
Size = Annotated[tuple[Count, Count], BeforeValidator(lambda v: (v, v) if isinstance(v, int) else v)]
"""Height and width. One number stands for both."""


class Serving(Section):
    """What happens to an image on its way to a deployed model, in this order."""

    resize: Size | None = None
    """To this size, and after the compression back to the data's."""
    jpeg: Annotated[Count, Field(le=100)] | None = None
    """The quality."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.resize and not self.jpeg:
            raise ValueError("give 'jpeg', 'resize' or both")
        return self
