"""Reads the settings beside an ONNX export of a transformers model, as if they were that file's metadata.

They are read as plain JSON, because whoever serves the ONNX file need not have transformers.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pubdef.inputs.hubs.metadata import as_notes
from pubdef_core.errors import PubDefError

INPUT = "pixel_values"
"""The name that transformers gives a model's images."""
PROCESSOR = "preprocessor_config.json"
CROPPED_BELOW = 384
"""ConvNeXt's processor stretches a picture from this size on, in place of its `crop_pct`."""


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise PubDefError(f"{file} lies beside it, and cannot be read: {error}") from error


def _sides(size: Any) -> list[int]:
    if isinstance(size, dict):
        return [size[key] for key in ("height", "width", "shortest_edge") if size.get(key)]
    if size:
        return [size]
    return []


def _geometry(processor: dict[str, Any]) -> dict[str, Any]:
    """The processor's resizing and cropping, under timm's keys."""
    size = processor.get("size")
    scaled = _sides(size)
    if not scaled or not processor.get("do_resize", True):
        return {}
    found: dict[str, Any] = {"image_size": scaled, "crop_mode": "squash", "crop_pct": 1}
    if processor.get("resample") is not None:
        found["interpolation"] = Image.Resampling(processor["resample"]).name
    cropped = []
    if processor.get("do_center_crop", True):
        cropped = _sides(processor.get("crop_size"))
    if processor.get("crop_pct") and not cropped:
        if scaled[0] < CROPPED_BELOW:
            found |= {"crop_mode": "center", "crop_pct": processor["crop_pct"]}
    elif isinstance(size, dict) and size.get("shortest_edge"):
        found["crop_mode"] = "center"
    if cropped:
        found |= {"image_size": cropped, "crop_pct": cropped[0] / scaled[0]}
    return found


def _colours(processor: dict[str, Any]) -> dict[str, Any]:
    """The processor's mean and standard deviation, for pixels from 0 to 1, and its channel order."""
    factor = 1.0
    if processor.get("do_rescale", True):
        factor = processor.get("rescale_factor", 1 / 255)
    found = {"mean": [0.0], "std": [1 / factor]}
    if processor.get("do_normalize") and processor.get("image_mean") and processor.get("image_std"):
        for key in found:
            found[key] = (np.atleast_1d(processor[f"image_{key}"]) / factor).tolist()
    found = {key: [value / 255 for value in values] for key, values in found.items()}
    return found | {"channel_order": "bgr" if processor.get("do_flip_channel_order") else "rgb"}


def beside(file: Path) -> dict[str, str]:
    """The settings beside an ONNX file, or above it if it is in an onnx/ folder, as on Hugging Face's hub."""
    folder = file.parent
    if folder.name == "onnx" and not (folder / PROCESSOR).exists():
        folder = folder.parent
    processor = _settings(folder / PROCESSOR)
    labels = _settings(folder / "config.json").get("id2label")
    found = {}
    if processor:
        found = _geometry(processor) | _colours(processor)
    return as_notes(found | {"id2label": labels})
