"""The base class of all settings, and the types of their fields. It imports no torch."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pubdef_core.errors import suggest
from pubdef_core.threats import Linf, check_pixel_range

Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    """A group of settings. It refuses unknown keys. An alias is the name under which results store a key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        aliases = [field.serialization_alias for field in cls.model_fields.values()]
        for key in values:
            if key not in cls.model_fields and key not in filter(None, aliases):
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return values

    def settings(self) -> dict[str, Any]:
        """Return the keys that differ from their defaults, so that a new key changes no stored settings."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _parse_fraction(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"give a number, not {str(value).lower()}")
    if not isinstance(value, str):
        return value
    try:
        numerator, slash, denominator = value.partition("/")
        if not slash:
            return float(value)
        return float(numerator) / float(denominator)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"'{value}' is not a number such as 0.03 or a fraction such as 8/255") from None


def _check_linf(value: float) -> float:
    Linf(value).check()
    return value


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


def _number_as_square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


Number = Annotated[float, BeforeValidator(_parse_fraction)]
Share = Annotated[Number, Field(ge=0, le=1)]
PixelDistance = Annotated[Number, AfterValidator(check_pixel_range)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Budget = Annotated[Number, AfterValidator(_check_linf)]
"""An ℓ∞ budget, whatever norm is in use elsewhere."""
Function = Annotated[str, AfterValidator(_check_function)]
Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Text = Annotated[str, BeforeValidator(_number_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
Size = Annotated[tuple[Count, Count], BeforeValidator(_number_as_square)]
"""Height and width. One number stands for both."""
