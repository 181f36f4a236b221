"""Reads a model's input size, preprocessing and classes from its file's metadata.

The metadata is passed around as `notes`: a mapping from keys in lower case to text.
"""

import ast
import json
import logging
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pubdef.inputs.data.learnt import TRAINED_ON
from pubdef.inputs.models.card import DECODING
from pubdef_core.data.task import INTERPOLATIONS, Decoding, Task
from pubdef_core.errors import PubDefError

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
SIZE_KEYS = ("imgsz", "img_size", "image_size", "input_size")
ORDER_KEYS = ("image.bitmappixelformat", "channel_order", "color_order", "color_format")
CROPS = {"center": "centre", "centre": "centre", "squash": "stretch", "stretch": "stretch"}
LONGEST_NOTE = 1 << 22
"""An extra file in an archive that has more bytes than this is not read as metadata."""


def as_notes(settings: Mapping[str, Any]) -> dict[str, str]:
    """JSON settings in the form of ONNX's metadata, which is all text."""
    given = {key.lower(): value for key, value in settings.items() if value is not None}
    return {key: value if isinstance(value, str) else repr(value) for key, value in given.items()}


def of_archive(file: Path) -> dict[str, str]:
    """Read the extra files of TorchScript or a .pt2: each file's text, and the entries of JSON objects."""
    notes: dict[str, str] = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            path = Path(member.filename)
            name = path.stem.lower()
            is_note = 0 < member.file_size < LONGEST_NOTE or name == TRAINED_ON
            if path.parent.name not in ("extra", "extra_files") or not is_note:
                continue
            text = archive.read(member).decode(errors="replace")
            notes[name] = text
            with suppress(ValueError, RecursionError):
                settings = json.loads(text)
                if isinstance(settings, dict) and name not in (*CLASS_KEYS, DECODING):
                    notes |= as_notes(settings)
    return notes


def _numbers(notes: Mapping[str, str], *keys: str) -> list[float]:
    """The numbers under the first of these keys that exists. Brackets and commas do not matter."""
    key = next((key for key in keys if key in notes), None)
    if key is None:
        return []
    try:
        return [float(word) for word in re.split(r"[\s,x×()\[\]]+", notes[key]) if word]
    except ValueError:
        message = "The model file's metadata has %s = %.60r, which is not understood and is ignored."
        logging.getLogger(__name__).warning(message, key, notes[key])
        return []


def size(notes: Mapping[str, str]) -> tuple[int, int] | None:
    """Height and width, from one side, from both, or from a shape that has the channels too."""
    sides = [int(side) for side in _numbers(notes, *SIZE_KEYS) if side > 3]
    if len(sides) not in (1, 2):
        return None
    return sides[0], sides[-1]


def channels(notes: Mapping[str, str]) -> int | None:
    return {"gray8": 1, "rgb8": 3, "bgr8": 3}.get(notes.get("image.bitmappixelformat", "").lower())


def _statistics(notes: Mapping[str, str]) -> dict[str, list[float]]:
    mean = _numbers(notes, "mean", "image_mean")
    std = _numbers(notes, "std", "image_std")
    if not {len(mean), len(std)} <= {1, 3} or min(std) <= 0:
        return {}
    white = 255 if max(mean + std) > 2 else 1  # Some state them in grey levels.
    count = max(len(mean), len(std))
    return {
        "mean": [value / white for value in mean] * (count // len(mean)),
        "std": [value / white for value in std] * (count // len(std)),
    }


def colours(notes: Mapping[str, str], *, takes_floats: bool = True) -> dict[str, Any]:
    """The `mean`, `std` and `bgr` that the metadata gives. A file that takes integers normalises itself."""
    if notes.get("image.colorspacegamma", "").lower() == "linear":
        raise PubDefError(
            "Its Image.ColorSpaceGamma is Linear, and pictures are in sRGB. Convert them in a 'predict' "
            "function, and call it from there."
        )
    found: dict[str, Any] = {"bgr": any(notes.get(key, "").lower().startswith("bgr") for key in ORDER_KEYS)}
    name = notes.get("image.nominalpixelrange")
    if name:
        if name.lower() not in RANGES:
            raise PubDefError(f"Its Image.NominalPixelRange is {name!r}, which ONNX does not define.")
        black, white = RANGES[name.lower()]
        if (black, white) != (0, 1):
            found |= {"mean": [-black / (white - black)], "std": [1 / (white - black)]}
    elif takes_floats:
        found |= _statistics(notes)
    return found


def decoding(notes: Mapping[str, str]) -> Decoding | None:
    """How the model's pictures are resized and cropped, from the keys of our exports, timm or ultralytics."""
    if DECODING in notes:
        return Decoding.model_validate_json(notes[DECODING])
    keys: dict[str, Any] = {}
    if notes.get("author", "").lower() == "ultralytics" and notes.get("task") == "classify":
        keys = {"crop": "centre", "crop_share": 1}
    share = _numbers(notes, "crop_pct")
    if share and 0.25 <= share[0] <= 1:
        keys = {"crop": "centre", "crop_share": share[0]}
    crop = CROPS.get(notes.get("crop_mode", "").lower())
    if crop:
        keys["crop"] = crop
    interpolation = notes.get("interpolation", "").lower()
    if interpolation in INTERPOLATIONS:
        keys["interpolation"] = interpolation
    if not keys:
        return None
    return Decoding(**keys)


def _names_of_mapping(mapping: dict[Any, Any]) -> list[str]:
    """The names in the order of their indices, from {index: name} or from {name: index}."""
    if all(str(key).isdecimal() for key in mapping):
        return [str(mapping[index]) for index in sorted(mapping, key=int)]
    return [str(name) for name in sorted(mapping, key=lambda name: int(mapping[name]))]


def _names(text: str) -> list[str]:
    """Parse class names: a list or a mapping, as JSON or as Python prints it, or else plain text."""
    text = text.strip()
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        value = ast.literal_eval(text)
        if isinstance(value, dict):
            return _names_of_mapping(value)
        return list(map(str, value))
    separator = "\n" if "\n" in text else ","
    return [name.strip() for name in text.split(separator)]


def classes(notes: Mapping[str, str], task: Task) -> list[str] | None:
    """The class names that the metadata gives, if any."""
    names = next((_names(notes[key]) for key in CLASS_KEYS if key in notes), [])
    # Indices for names say nothing, unless the data's classes are called so too.
    is_blank = names == list(map(str, range(len(names)))) and not set(task.classes) <= set(names)
    if is_blank or len(names) < 2:
        return None
    return names
