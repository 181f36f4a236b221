"""Wraps a model's own preprocessing function, which is called and never imitated.

Such a function resizes and crops, and then scales and shifts each pixel's colour. Pictures of one colour
reveal the scale and the shift. Undoing them gives the 8-bit picture that the network sees, which is what we
store and attack.
"""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pubdef.downloads import snapshot
from pubdef.inputs.data.pixels import ALIASED, reshape
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import INTERPOLATIONS, Decoding
from pubdef_core.errors import PubDefError

Function = Callable[[Image.Image], Any]
COLOUR = (200, 110, 40)
UNFIT = (
    "The preprocessing must resize and crop, and then scale and shift every pixel alike, but {}. "
    "Move that step into the network, or put the whole model behind a 'predict' function."
)


class Transform:
    """A preprocessing function, split into its geometry (calling it) and its colour map (the attributes).

    `like` is the height and width of a picture that `function` will get.
    """

    def __init__(self, function: Function, like: tuple[int, ...]) -> None:
        self.function = function
        flat = [self._array(Image.new("RGB", (like[1], like[0]), c)) for c in ("black", "white", COLOUR)]
        self.size: tuple[int, int] = flat[0].shape[1:]
        black, white, colour = (array[:, self.size[0] // 2, self.size[1] // 2] for array in flat)
        if not (white > black).all() or not np.isfinite([black, white]).all():
            raise PubDefError(UNFIT.format("white does not come out above black"))
        self._black = black[:, None, None]
        self._white = white[:, None, None]
        self.mean = [_rounded(value) for value in -black / (white - black)]
        self.std = [_rounded(value) for value in 1 / (white - black)]

        seen = 255 * (colour - black) / (white - black)
        self.bgr = len(seen) == 3 and np.allclose(seen, COLOUR[::-1], atol=1)
        self.grey = np.ptp(seen) < 1 and abs(seen[0] - np.mean(COLOUR)) < 15
        if not (self.bgr or self.grey or np.allclose(seen, COLOUR, atol=1)):
            raise PubDefError(UNFIT.format(f"it turns the colour {COLOUR} into {seen.round().tolist()}"))

        noise = _noise(*like)
        if len({self(noise).tobytes() for _ in range(8)}) > 1:
            raise PubDefError("The preprocessing is random. Give the one for testing, not that for training.")

    def _array(self, image: Image.Image) -> np.ndarray:
        """Call the function, and give its result as (channel, y, x).

        It may return a tensor, an array or a picture, alone or in a batch of one, bare or in a mapping.
        """
        with np.errstate(all="ignore"):
            made = self.function(image)
        if isinstance(made, Mapping):
            made = made.get("pixel_values", next(iter(made.values())))
        array = _as_floats(made)
        if array.ndim == 2:
            array = array[None]
        elif array.ndim == 4 and len(array) == 1:
            array = array[0]
        if array.ndim == 3 and array.shape[0] in (1, 3):
            return array
        if array.ndim == 3 and array.shape[2] in (1, 3):
            return array.transpose(2, 0, 1)
        found = f"the shape {array.shape}" if array.size else f"a {type(made).__name__}"
        raise PubDefError(f"The preprocessing must give one image of 1 or 3 channels, and gives {found}.")

    def __call__(self, image: Image.Image) -> Image.Image:
        """The picture that the network sees, with the colour map undone."""
        levels = 255 * (self._array(image.convert("RGB")) - self._black) / (self._white - self._black)
        pixels = levels.round().clip(0, 255)
        if not np.abs(levels - pixels).mean() < 0.75:  # Resizing floats misses whole levels by less.
            raise PubDefError(UNFIT.format("what it does to a pixel depends on the picture or the place"))
        if self.grey:
            pixels = pixels[0]
        elif self.bgr:
            pixels = pixels[::-1].transpose(1, 2, 0)
        else:
            pixels = pixels.transpose(1, 2, 0)
        return Image.fromarray(np.ascontiguousarray(pixels, np.uint8))

    @cached_property
    def decoding(self) -> Decoding:
        """The crop and interpolation that give the same pictures, for where the function cannot be called."""
        decoding, error = self.nearest((3 * max(self.size) // 2, 2 * max(self.size)))
        if error < 1:
            return decoding
        return Decoding(crop="own")

    def nearest(self, size: tuple[int, ...]) -> tuple[Decoding, float]:
        """The decoding that comes nearest on a picture of this size, and its mean error in grey levels."""
        noise = _noise(*size)
        try:
            wanted = np.asarray(self(noise).convert("L"), float)
        except PubDefError:
            wanted = np.empty(0)
        if wanted.shape != self.size:
            if wanted.shape == size:  # The function does not resize.
                return Decoding(), 0
            return Decoding(), math.inf

        grey = noise.convert("L")
        final = self.size[::-1]

        def error(decoding: Decoding) -> float:
            return float(np.abs(np.asarray(reshape(grey, final, final, decoding)) - wanted).mean())

        side = min(final)
        shares = [round(side / cover, 6) for cover in range(side, 3 * side // 2 + 1)]
        crops = (
            Decoding(crop=crop, crop_share=share) for crop, share in product(("stretch", "centre"), shares)
        )
        best_crop = min(crops, key=error)
        kinds = {kind: best_crop.model_copy(update={"interpolation": kind}) for kind in INTERPOLATIONS}
        aliased = kinds.pop(ALIASED)
        best = min(kinds.values(), key=error)
        if error(aliased) < error(best) - 0.5:  # In an enlargement, only rounding tells it from Pillow's.
            best = aliased
        return best, error(best)


def _rounded(value: float) -> float:
    """Keep six digits. Adding 0.0 turns −0.0 into 0.0."""
    return float(f"{value:.6g}") + 0.0


def _as_floats(value: Any) -> np.ndarray:
    """A tensor, an array or a picture as float64. Anything else gives an empty array."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu().double()
        return np.asarray(value, np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def _noise(height: int, width: int) -> Image.Image:
    """A grey test picture, with coarse shapes that show a crop and a fine grain that shows interpolation."""
    rng = np.random.RandomState(0)
    coarse = Image.fromarray(rng.randint(50, 200, (12, 12), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(coarse) + rng.randint(0, 30, (height, width), np.uint8)).convert("RGB")


def timm_name(spec: ModelSpec) -> str:
    return str(spec.timm).removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def registered(name: str) -> dict[str, Any]:
    """timm's configuration of one of its own models."""
    import timm

    with suppress(RuntimeError):  # An unknown tag.
        config = timm.is_model(name) and timm.get_pretrained_cfg(name)
        if config:
            return dict(config.to_dict())
    near = timm.list_pretrained(f"{name.partition('.')[0]}*")[:8]
    raise PubDefError(f"timm has no such model. Try {', '.join(near) or '`timm.list_pretrained()`'}.")


def saved_config(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config:
            return dict(config)
    raise PubDefError("It has no config.json of timm's. If transformers saved it, give it as 'huggingface'.")


def _of_timm(spec: ModelSpec) -> Function | None:
    import timm

    name = timm_name(spec)
    if "/" in name:
        folder = snapshot(name, spec.revision)[0]
        saved_config(folder)
        config: Any = timm.create_model(f"local-dir:{folder}").pretrained_cfg
    else:
        config = registered(name)
    settings: Any = timm.data.resolve_data_config(pretrained_cfg=config)
    transform = timm.data.create_transform(**settings)
    if settings["input_size"][0] == 1:
        return lambda image: transform(image.convert("L"))
    return transform


def _of_transformers(spec: ModelSpec) -> Function | None:
    from transformers import AutoImageProcessor

    folder = snapshot(str(spec.huggingface), spec.revision)[0]
    config = json.loads((folder / "config.json").read_bytes())
    if not any(folder.glob("*processor_config.json")) and "pretrained_cfg" not in config:
        return None
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    mode = "L" if config.get("num_channels") == 1 else "RGB"
    return lambda image: processor(image.convert(mode), return_tensors="pt")["pixel_values"]


def _of_open_clip(spec: ModelSpec) -> Function | None:
    import open_clip

    name, _, tag = str(spec.clip).replace("/", "-").partition(":")
    config = open_clip.get_pretrained_cfg(name, tag or "openai")
    keys = {key: config[key] for key in ("mean", "std", "resize_mode", "interpolation") if key in config}
    side = open_clip.get_model_config(name)["vision_cfg"]["image_size"]
    return open_clip.image_transform(side, is_train=False, **keys)


def transform_of(spec: ModelSpec, like: tuple[int, ...]) -> Transform | None:
    """The model's `preprocess` function, or else its library's, or None if it has neither."""
    from pubdef.user_code import blaming, own_function

    if spec.preprocess:
        return Transform(own_function(spec.preprocess), like)
    libraries = {"timm": _of_timm, "huggingface": _of_transformers, "clip": _of_open_clip}
    if spec.hub not in libraries:
        return None
    with blaming(f"The preprocessing of {getattr(spec, spec.hub)}"):
        function = libraries[spec.hub](spec)
        if function is None:
            return None
        return Transform(function, like)


def reader(owner: ModelSpec | None, data: DataSpec, like: tuple[int, ...]) -> Transform | None:
    """The owner's preprocessing, unless the study sets the crop or the model's size by itself."""
    if not owner or data.sets_geometry:
        return None
    if not owner.preprocess and (owner.input_size or owner.adapt):
        return None
    return transform_of(owner, like)
