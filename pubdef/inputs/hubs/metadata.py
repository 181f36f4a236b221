"""What a model file's metadata says of its input and its classes. Its keys are in lower case."""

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
"""Bytes. A larger file in an archive is no description of the model."""


def as_notes(settings: Mapping[str, Any]) -> dict[str, str]:
    """JSON settings in the form of ONNX's metadata, which is all text."""
    given = {key.lower(): value for key, value in settings.items() if value is not None}
    return {key: value if isinstance(value, str) else repr(value) for key, value in given.items()}


def of_archive(file: Path) -> dict[str, str]:
    """The extra files of TorchScript or a .pt2: a JSON object's entries, or else a file's text by name."""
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
    """Under the first of these keys: one number or several, with any brackets and commas."""
    key = next((key for key in keys if key in notes), None)
    if key is None:
        return []
    try:
        return [float(word) for word in re.split(r"[\s,x×()\[\]]+", notes[key]) if word]
    except ValueError:
        logging.getLogger(__name__).warning("The file's %s, %.60r, is not understood.", key, notes[key])
        return []


def size(notes: Mapping[str, str]) -> tuple[int, int] | None:
    """Height and width, from one side, from both, or from a shape that has the channels too."""
    sides = [int(side) for side in _numbers(notes, *SIZE_KEYS) if side > 3]
    return (sides[0], sides[-1]) if len(sides) in (1, 2) else None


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
    """The keys of `Preprocessing` that it fixes. Whole numbers are normalised inside the file, if at all."""
    if notes.get("image.colorspacegamma", "").lower() == "linear":
        raise PubDefError(
            "Its Image.ColorSpaceGamma is Linear, and pictures are in sRGB. Convert them in a 'predict' "
            "function, and call it from there."
        )
    found: dict[str, Any] = {"bgr": any(notes.get(key, "").lower().startswith("bgr") for key in ORDER_KEYS)}
    if name := notes.get("image.nominalpixelrange"):
        if name.lower() not in RANGES:
            raise PubDefError(f"Its Image.NominalPixelRange is {name!r}, which ONNX does not define.")
        black, white = RANGES[name.lower()]
        if (black, white) != (0, 1):
            found |= {"mean": [-black / (white - black)], "std": [1 / (white - black)]}
    elif takes_floats:
        found |= _statistics(notes)
    return found


def decoding(notes: Mapping[str, str]) -> Decoding | None:
    """How its pictures are resized and cropped: in our exports' words, in timm's, or as ultralytics does."""
    if DECODING in notes:
        return Decoding.model_validate_json(notes[DECODING])
    keys: dict[str, Any] = {}
    if notes.get("author", "").lower() == "ultralytics" and notes.get("task") == "classify":
        keys = {"crop": "centre", "crop_share": 1}
    share = _numbers(notes, "crop_pct")
    if share and 0.25 <= share[0] <= 1:
        keys = {"crop": "centre", "crop_share": share[0]}
    if crop := CROPS.get(notes.get("crop_mode", "").lower()):
        keys["crop"] = crop
    if (interpolation := notes.get("interpolation", "").lower()) in INTERPOLATIONS:
        keys["interpolation"] = interpolation
    return Decoding(**keys) if keys else None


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
