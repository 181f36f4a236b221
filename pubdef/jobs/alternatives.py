"""Runs a model on some test images with other usual preprocessing, for the check of its setup."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef.inputs.data.dataset import Picture
from pubdef.inputs.data.pixels import DEFAULT, WHITE, file_shape, fit, with_defaults
from pubdef.inputs.data.prepare import own_transform
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import splits_of
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Decoding, Task
from pubdef_core.devices import to_float
from pubdef_core.models.classifier import ModelConfig, Preprocessing, SingleModel
from pubdef_core.models.predict import Predictor

Keys = dict[str, Any]
"""Changes to the keys of a model and of the data, as a study spells them, such as {"bgr": True}."""
Alternative = tuple[str, Keys]
"""Such changes, with their description for a message."""
IMAGES = 300
MEASURED_ON = 2000
"""The most images on which a model's accuracy is measured. Alternatives meet only the first `IMAGES`."""
STATISTICS: dict[str, tuple[list[float], list[float]]] = {
    "pixels from 0 to 1": ([0], [1]),
    "ImageNet's statistics": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "CIFAR-10's statistics": ([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    "MNIST's statistics": ([0.1307], [0.3081]),
    "pixels from -1 to 1": ([0.5], [0.5]),
    "pixels from 0 to 255": ([0], [1 / 255]),
    "Caffe's means": ([0.4076, 0.458, 0.485], [1 / 255] * 3),
}
DECODINGS: dict[str, Keys] = {
    "each picture stretched": {"crop": "stretch"},
    "the centre of each picture": {"crop": "centre", "crop_share": 1},
    "the middle 7/8 of each picture": {"crop": "centre", "crop_share": 0.875},
    "transparency as white": {"background": "white"},
    "transparency as black": {"background": "black"},
    "pictures turned by their EXIF tag": {"upright": True},
    "pictures as they are stored": {"upright": False},
}
RESIZINGS = {
    "nearest": "nearest-neighbour interpolation, as in Keras's load_img",
    "bilinear-aliased": "bilinear interpolation without antialiasing, as in OpenCV and TensorFlow",
    "bilinear": "Pillow's bilinear interpolation",
    "bicubic": "bicubic interpolation",
    "lanczos": "Lanczos interpolation",
    "box": "box interpolation",
}
UNSMOOTHED = ("nearest", "bilinear-aliased")
"""These change a picture most, so they are always tried. The rest only explain a stated accuracy."""
SIDES = (32, 64, 96, 128, 224)
BATCH = 32


def _size_of(picture: Picture) -> tuple[int, ...]:
    if isinstance(picture, Path):
        return file_shape(picture)[1:]
    return picture.shape[:2]


class Pictures:
    """The originals of the first test images, which can be decoded in other ways."""

    def __init__(self, data: DataSpec, owner: ModelSpec, task: Task) -> None:
        self.data = data
        self.task = task
        dataset = read_dataset(data)
        test = splits_of(dataset, data)["test"]
        part = dataset.parts[test.part]
        index = test.index[:IMAGES]
        with tempfile.TemporaryDirectory() as scratch:
            self.pictures = list(part.pictures(index, Path(scratch)))
        self.labels = part.labels[index]
        self.own = own_transform(dataset, data, owner, task.shape)
        self.are_files = bool(part.files)
        self.are_all = len(index) == len(test.index)
        self._sizes = set(map(_size_of, self.pictures))

    def are_resized(self, size: tuple[int, ...]) -> bool:
        """Whether PubDef resizes them to reach this size. It does not if the model's preprocessing does."""
        return not self.own and self._sizes != {size}

    def __call__(self, keys: Keys, rows: np.ndarray) -> np.ndarray:
        """Decode these rows as uint8 NCHW, with `keys` in place of the study's."""
        own = self.own
        decoding = self.task.decoding or DEFAULT
        if own and keys.keys() & {"crop", "image_size"}:  # These replace the model's own preprocessing.
            own = None
            decoding = self.data.decoding
        changed = {key: value for key, value in keys.items() if key in Decoding.model_fields}
        if "crop" in keys:
            changed.setdefault("crop_share", None)
        decoding = decoding.model_copy(update=changed)
        shape = self.task.shape
        side = keys.get("image_size")
        if side:
            shape = (shape[0], side, side)
        white = self.data.white_level or WHITE
        read = partial(fit, task=shape, stored=shape, white=white, decoding=decoding, own=own)
        return np.stack([read(self.pictures[row]) for row in rows])


class Subject:
    """The model that is being checked, on uint8 `images`. With `pictures`, other decodings are tried too."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        images: np.ndarray,
        device: torch.device,
        pictures: Pictures | None,
        limit: int = IMAGES,
    ) -> None:
        self.images = images[:limit]
        self.device = device
        self.pictures = pictures
        self.config = ModelConfig(hub="", options={}, task=task)
        self.network = model
        if isinstance(model, SingleModel):
            self.config = model.config
            bare = {"preprocessing": Preprocessing(), "serving": None}
            self.network = SingleModel(model.network, model.config.model_copy(update=bare))
        self._predictors: dict[torch.Size, Predictor] = {}
        self._seen: dict[tuple[str, int], int] = {}

    @property
    def is_alone(self) -> bool:
        """Whether it has turned out to need one image at a time."""
        stored = self.config.convention
        return bool(stored and stored.alone) or any(one.is_alone for one in self._predictors.values())

    def resizings(self, keys: Keys, kinds: Collection[str] = RESIZINGS) -> Iterator[Alternative]:
        """Other interpolations, if the pictures are resized under these keys."""
        task = self.config.task
        steps = self.config.preprocessing
        size = task.shape[1:]
        moved = {}
        if "image_size" in keys:
            size = (keys["image_size"], keys["image_size"])
        elif steps.resize and steps.resize != size and len(set(steps.resize)) == 1 and not steps.crop:
            # The model resizes them itself, and would then find nothing left to do.
            size = steps.resize
            moved = {"image_size": size[0]}
        if not self.pictures or not self.pictures.are_resized(size):
            return
        used = keys.get("interpolation", with_defaults(task.decoding or DEFAULT, task.shape).interpolation)
        for kind in kinds:
            if kind != used:
                yield RESIZINGS[kind], moved | {"interpolation": kind}

    def _colour_alternatives(self) -> Iterator[Alternative]:
        steps = self.config.preprocessing
        is_colour = (steps.channels or self.config.task.shape[0]) == 3
        swapped = {"bgr": not steps.bgr}
        order = "red first" if steps.bgr else "blue first"
        if is_colour:
            yield order, swapped
        for words, (mean, std) in STATISTICS.items():
            if is_colour or len(mean) == 1:
                yield words, {"mean": mean, "std": std}
            if is_colour:
                yield f"{words} and {order}", {"mean": mean, "std": std} | swapped

    def alternatives(self, accuracy: float) -> Iterator[Alternative]:
        """The changes that are worth trying on a model that now gets this share right."""
        yield from self._colour_alternatives()
        if not self.pictures:
            return
        for words, keys in DECODINGS.items():
            if self.pictures.are_files or "crop" in keys:
                yield words, keys
        size = self.config.task.shape[1:]
        for side in SIDES:
            # A larger image costs more, so it is tried only on a model that is mostly wrong.
            if side < min(size) or (accuracy < 0.6 and side > max(size)):
                keys = {"image_size": side}
                if self.config.preprocessing.resize or self.pictures.own:
                    keys["input_size"] = side
                yield f"images of {side} pixels", keys

    def _steps(self, keys: Keys) -> Callable[[Tensor], Tensor]:
        """The model's preprocessing under these keys, without its network."""
        changed: Keys = {key: keys[key] for key in ("mean", "std", "bgr") if key in keys}
        if "image_size" in keys:
            changed |= {"resize": None, "crop": None}
        steps = self.config.preprocessing.model_copy(update=changed)
        only = {"preprocessing": steps, "outputs": None, "convention": None}
        return SingleModel(nn.Identity(), self.config.model_copy(update=only))

    @torch.no_grad()
    def answers(self, keys: Keys, rows: np.ndarray) -> np.ndarray:
        """The model's classes for these rows under `keys`. It is never run twice on the same input."""
        model_keys = {key: value for key, value in keys.items() if key in ModelSpec.model_fields}
        changes_data = keys != model_keys
        images = self.pictures(keys, rows) if self.pictures and changes_data else self.images[rows]
        names = [(str(model_keys), hash(image.tobytes())) for image in images]
        new = [number for number, name in enumerate(names) if name not in self._seen]
        steps = self._steps(keys)
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            pixels = steps(to_float(images[batch]))
            shape = pixels.shape[1:]
            if shape not in self._predictors:
                self._predictors[shape] = predictor_of(self.network, pixels.to(self.device))
            classes = self._predictors[shape](255 * pixels.numpy())[-1]
            for number, answer in zip(batch, classes, strict=True):
                self._seen[names[number]] = answer
        return np.array([self._seen[name] for name in names])
