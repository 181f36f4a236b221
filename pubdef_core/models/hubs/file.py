"""A model that is whole in one file: ONNX, TorchScript or a torch.export program."""

import json
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.errors import DamagedArtifactError, PubDefError
from pubdef_core.models.card import IDENTITIES
from pubdef_core.models.classifier import Blueprint, Preprocessing
from pubdef_core.models.convention import ANSWER_NAMES, Batch
from pubdef_core.models.downloads import flaw
from pubdef_core.models.hubs.published import Published
from pubdef_core.models.torchscript import is_torchscript
from pubdef_core.provenance import file_digest
from pubdef_core.study.data import Task
from pubdef_core.study.models import ModelSpec

_ONNX_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
    "tensor(int8)": torch.int8,
}


@dataclass
class Declared:
    """What a file says of itself."""

    shape: list[int | None] = field(default_factory=lambda: [None] * 4)
    """Of its input. None is a side of any size."""
    dtype: torch.dtype | None = None
    batch: Batch | None = None
    identities: str | None = None

    @property
    def channels_last(self) -> bool:
        return self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)


class Program(nn.Module):
    """Hands NCHW floats to what a file holds, in the layout and type that it declares."""

    def __init__(self, model: Callable[[Tensor], Any], declared: Declared) -> None:
        super().__init__()
        self.model, self.declared = model, declared

    def forward(self, x: Tensor) -> Any:
        dtype = self.declared.dtype or x.dtype
        if not dtype.is_floating_point:
            x = x.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        x = x.permute(0, 2, 3, 1) if self.declared.channels_last else x
        return self.model(x.to(dtype).contiguous())


def _only_input(inputs: list[Any], shape: Callable[[Any], Any]) -> Any:
    if len(inputs) != 1 or len(shape(inputs[0])) != 4:
        raise PubDefError(
            f"It takes inputs of shapes {[list(shape(item)) for item in inputs]}, and not one batch of "
            "images with four dimensions. Call it from a 'predict' function."
        )
    return inputs[0]


def open_onnx(file: Path) -> Program:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    images = _only_input(session.get_inputs(), lambda item: item.shape)
    if images.type not in _ONNX_TYPES:
        raise PubDefError(f"It takes a {images.type}. Call it from a 'predict' function.")
    outputs = [output.name for output in session.get_outputs() if output.type.startswith("tensor")]
    wanted = [*(name for name in ANSWER_NAMES if name in outputs), *outputs][:1]

    def run(x: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(session.run(wanted, {images.name: x.detach().cpu().numpy()})[0]))

    shape = [size if isinstance(size, int) and size > 0 else None for size in images.shape]
    batch = (shape[0], shape[0]) if shape[0] else None
    identities = session.get_modelmeta().custom_metadata_map.get(IDENTITIES)
    return Program(run, Declared(shape, _ONNX_TYPES[images.type], batch, identities))


def _open_exported(file: Path) -> Program:
    from torch.export.passes import move_to_device_pass

    notes = {IDENTITIES: ""}
    program = move_to_device_pass(torch.export.load(file, extra_files=notes), "cpu")
    nodes = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    images = _only_input([node.meta["val"] for node in nodes], lambda item: item.shape)
    shape = [size if isinstance(size, int) else None for size in images.shape]
    batch: Batch | None = (shape[0], shape[0]) if shape[0] else None
    limits = {str(symbol): limit for symbol, limit in program.range_constraints.items()}
    if limit := limits.get(str(images.shape[0])):
        # torch states a least size of 2 for a batch that may just as well be 1.
        fewest, most = int(limit.lower), int(limit.upper) if limit.upper < 2**31 else None
        batch = (fewest if fewest > 2 else 1, most)
    return Program(program.module(), Declared(shape, images.dtype, batch, notes[IDENTITIES]))


def _open_torchscript(file: Path) -> Program:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load. is deprecated")
        return Program(torch.jit.load(file, map_location="cpu"), Declared())


_OPENERS = {"program.onnx": open_onnx, "program.pt2": _open_exported, "program.pt": _open_torchscript}


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except PubDefError:
        raise
    except Exception as error:  # The three libraries' failures share no class.
        if isinstance(error, ImportError) and str(error.name).startswith("onnx"):
            raise PubDefError("An ONNX file needs `pip install 'pubdef[onnx]'`.") from error
        raise PubDefError(f"The file cannot be opened: {type(error).__name__}: {str(error)[:300]}") from error


def build(blueprint: Blueprint, folder: Path) -> nn.Module:
    file = folder / blueprint.options["file"]
    if not file.is_file() or file_digest(file) != blueprint.options["sha256"]:
        raise DamagedArtifactError(folder, f"{file.name} is missing, cut short or changed")
    with _opening():
        return _OPENERS[file.name](file)


def _copy(spec: ModelSpec, file: Path, folder: Path) -> Path:
    """Into the model's folder, under a name that tells its format."""
    if spec.answers_only:
        import onnx

        # Weights that lie in files beside it are taken in.
        onnx.save(onnx.load(file), copy := folder / "program.onnx")
        return copy
    if is_torchscript(file):
        return Path(shutil.copyfile(file, folder / "program.pt"))
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith(("archive_format", "exported_program.json")) for name in archive.namelist()):
                return Path(shutil.copyfile(file, folder / "program.pt2"))
    raise PubDefError(
        "It is neither TorchScript nor a torch.export program, and its name does not end in .onnx. "
        "Give a checkpoint as the 'weights' of a 'factory', and call other formats from a 'predict' function."
    )


def _preprocessing(declared: Declared, task: Task) -> Preprocessing:
    _, *sides = declared.shape
    channels, height, width = (sides[2], *sides[:2]) if declared.channels_last else sides
    size = (height or task.shape[1], width or task.shape[2])
    steps = Preprocessing(resize=None if size == task.shape[1:] else size, channels=channels)
    if declared.dtype in (torch.uint8, torch.int8):  # Grey levels, from 0 or from −128.
        return steps.model_copy(update={"mean": [-torch.iinfo(declared.dtype).min / 255], "std": [1 / 255]})
    return steps


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    file = Path(str(spec.file))
    if not file.is_file():
        raise PubDefError("There is no such file.")
    if problem := flaw(file):
        raise PubDefError(f"It is not a model: {problem}.")
    folder.mkdir(parents=True, exist_ok=True)
    with _opening():
        copy = _copy(spec, file, folder)
        program = _OPENERS[copy.name](copy)
    options, declared = {"file": copy.name, "sha256": file_digest(copy)}, program.declared
    model = Published(program, options, _preprocessing(declared, task), files=[file], batch=declared.batch)
    model.identities = json.loads(declared.identities) if declared.identities else None
    return model
