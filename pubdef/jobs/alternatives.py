"""The usual other ways to run a model, and its answers on some test images under each."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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
"""Of a model and of the data, as a study spells them."""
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
"""These give quite other pictures. The rest are tried only to explain a stated accuracy."""
SIDES = (32, 64, 96, 128, 224)


class Pictures:
    """The first test images, read again from the user's files."""

    def __init__(self, data: DataSpec, owner: ModelSpec, task: Task) -> None:
        dataset, self.data, self.task = read_dataset(data), data, task
        test = splits_of(dataset, data)["test"]
        part, index = dataset.parts[test.part], test.index[:IMAGES]
        with tempfile.TemporaryDirectory() as scratch:
            self.pictures, self.labels = list(part.pictures(index, Path(scratch))), part.labels[index]
        self.own, self.are_files = own_transform(dataset, data, owner, task.shape), bool(part.files)
        self.are_all = len(index) == len(test.index)
        self._sizes = {
            file_shape(picture)[1:] if isinstance(picture, Path) else picture.shape[:2]
            for picture in self.pictures
        }

    def are_resized(self, size: tuple[int, ...]) -> bool:
        """Whether we resize them to give them this size, and not the model's own preprocessing."""
        return not self.own and self._sizes != {size}

    def __call__(self, keys: Keys, rows: np.ndarray) -> np.ndarray:
        changed = {key: value for key, value in keys.items() if key in Decoding.model_fields}
        own = None if keys.keys() & {"crop", "image_size"} else self.own
        decoding = self.task.decoding or DEFAULT
        if self.own and not own:
            decoding = self.data.decoding
        decoding = decoding.model_copy(update=({"crop_share": None} if "crop" in keys else {}) | changed)
        side = keys.get("image_size")
        shape = (self.task.shape[0], side, side) if side else self.task.shape
        white = self.data.white_level or WHITE
        read = partial(fit, task=shape, stored=shape, white=white, decoding=decoding, own=own)
        return np.stack([read(self.pictures[row]) for row in rows])


class Subject:
    """A model on `images`, which are uint8. With `pictures`, other ways to read them are tried too."""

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
        self.config, self.network = ModelConfig(hub="", options={}, task=task), model
        if isinstance(model, SingleModel):
            self.config, bare = model.config, {"preprocessing": Preprocessing(), "serving": None}
            self.network = SingleModel(model.network, model.config.model_copy(update=bare))
        self._predictors: dict[torch.Size, Predictor] = {}
        self._seen: dict[tuple[str, int], int] = {}

    @property
    def is_alone(self) -> bool:
        """Whether it is run on one image at a time, as far as it has been asked."""
        stored = self.config.convention
        return bool(stored and stored.alone) or any(one.is_alone for one in self._predictors.values())

    def resizings(self, keys: Keys, kinds: Collection[str] = RESIZINGS) -> Iterator[tuple[str, Keys]]:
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

    def alternatives(self, accuracy: float) -> Iterator[tuple[str, Keys]]:
        steps, (channels, *size) = self.config.preprocessing, self.config.task.shape
        colour = (steps.channels or channels) == 3
        other = {"bgr": not steps.bgr}
        order = "red first" if steps.bgr else "blue first"
        if colour:
            yield order, other
        for words, (mean, std) in STATISTICS.items():
            if colour or len(mean) == 1:
                yield words, {"mean": mean, "std": std}
            if colour:
                yield f"{words} and {order}", {"mean": mean, "std": std} | other
        if self.pictures:
            yield from (way for way in DECODINGS.items() if self.pictures.are_files or "crop" in way[1])
            # A larger image costs more, so it is tried only on a model that is mostly wrong.
            for side in (side for side in SIDES if side < min(size) or (accuracy < 0.6 and side > max(size))):
                inside = {"input_size": side} if steps.resize or self.pictures.own else {}
                yield f"images of {side} pixels", {"image_size": side} | inside

    def _steps(self, keys: Keys) -> Callable[[Tensor], Tensor]:
        changed: Keys = {key: keys[key] for key in ("mean", "std", "bgr") if key in keys}
        changed |= {"resize": None, "crop": None} if "image_size" in keys else {}
        steps = self.config.preprocessing.model_copy(update=changed)
        only = {"preprocessing": steps, "outputs": None, "convention": None}
        return SingleModel(nn.Identity(), self.config.model_copy(update=only))

    @torch.no_grad()
    def answers(self, keys: Keys, rows: np.ndarray) -> np.ndarray:
        """Its classes for these rows. An image that the keys leave as it was is not asked about again."""
        of_model = {key: value for key, value in keys.items() if key in ModelSpec.model_fields}
        images = self.pictures(keys, rows) if self.pictures and keys != of_model else self.images[rows]
        names = [(str(of_model), hash(image.tobytes())) for image in images]
        new, steps = (
            [number for number, name in enumerate(names) if name not in self._seen],
            self._steps(keys),
        )
        for batch in (new[start : start + 32] for start in range(0, len(new), 32)):
            pixels = steps(to_float(images[batch]))
            if (shape := pixels.shape[1:]) not in self._predictors:
                self._predictors[shape] = predictor_of(self.network, pixels.to(self.device))
            classes = self._predictors[shape](255 * pixels.numpy())[-1]
            self._seen.update(zip((names[number] for number in batch), classes, strict=True))
        return np.array([self._seen[name] for name in names])
