"""What a model file's metadata says of its pixels and its classes. Its keys are in lower case."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pubdef_core.errors import PubDefError
from pubdef_core.study.data import Task

RANGES = {
    "nominalrange_0_255": (0, 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
    "nominalrange_16_235": (16, 235),
}
"""Black and white, under the names of ONNX's standard (docs/MetadataProps.md), which ignores letter case."""
COLOUR_KEYS = ("mean", "std", "bgr")
WHOLE_PREPROCESSING = (*COLOUR_KEYS, "crop", "crop_share", "image_size", "input_size")
CLASS_KEYS = ("classes", "class_names", "names", "labels", "id2label", "character")


def colours(notes: Mapping[str, str]) -> dict[str, Any]:
    """The keys of `Preprocessing` that it fixes."""
    found: dict[str, Any] = {"bgr": notes.get("image.bitmappixelformat", "").lower().startswith("bgr")}
    if name := notes.get("image.nominalpixelrange"):
        if name.lower() not in RANGES:
            raise PubDefError(f"Its Image.NominalPixelRange is {name!r}, which ONNX does not define.")
        black, white = RANGES[name.lower()]
        if (black, white) != (0, 1):
            found |= {"mean": [-black / (white - black)], "std": [1 / (white - black)]}
    return found


def _names(text: str) -> list[str]:
    """A list or a mapping, as JSON or as Python prints it, or else one name for each line or comma."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if isinstance(value := ast.literal_eval(text.strip()), dict):
            by_index = all(str(key).isdecimal() for key in value)
            pairs = value.items() if by_index else ((index, name) for name, index in value.items())
            return [str(name) for _, name in sorted(pairs, key=lambda pair: int(pair[0]))]
        return list(map(str, value))
    return [name.strip() for name in text.strip().split("\n" if "\n" in text.strip() else ",")]


def classes(notes: Mapping[str, str], task: Task) -> list[str] | None:
    names = next((_names(notes[key]) for key in CLASS_KEYS if key in notes), [])
    # Indices for names say nothing, unless the data's classes are called so too.
    is_blank = names == list(map(str, range(len(names)))) and not set(task.classes) <= set(names)
    return None if is_blank or len(names) < 2 else names
