"""A model that is whole in one file: ONNX, TorchScript or a torch.export program."""

import json
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from pubdef.downloads import flaw
from pubdef.inputs.data.learnt import from_notes
from pubdef.inputs.hubs import metadata, processor
from pubdef.inputs.hubs.pt2 import copy_checked
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.abstention_rule import with_refusal
from pubdef.inputs.models.card import DECODING, IDENTITIES
from pubdef.inputs.models.replies import Replies
from pubdef.inputs.models.settings import ModelSpec
from pubdef.inputs.models.torchscript import is_torchscript
from pubdef_core.data.task import Task
from pubdef_core.errors import DamagedArtifactError, PubDefError
from pubdef_core.models.classifier import ModelConfig, Preprocessing, SingleModel
from pubdef_core.models.convention import ANSWER_NAMES, Batch
from pubdef_core.provenance import file_digest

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
    notes: dict[str, str] = field(default_factory=dict)
    """Its metadata, with the keys in lower case."""
    name: str | None = None
    """Of its input."""

    @property
    def channels_last(self) -> bool:
        return self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)

    @property
    def sides(self) -> tuple[Any, Any, Any]:
        """Channels, height and width. Where its input takes any, its metadata may name the right one."""
        _, *sides = self.shape
        channels, height, width = (sides[2], *sides[:2]) if self.channels_last else sides
        noted_height, noted_width = metadata.size(self.notes) or (None, None)
        return channels or metadata.channels(self.notes), height or noted_height, width or noted_width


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
        return self.run(x.to(dtype).contiguous())

    def run(self, x: Tensor) -> Any:
        return self.model(x)


class Exported(Program):
    """A traced graph names the device that it makes tensors on, and `to` does not change that."""

    def __init__(self, program: torch.export.ExportedProgram, declared: Declared) -> None:
        super().__init__(program.module(check_guards=False), declared)

        @cache
        def graph_on(device: torch.device) -> nn.Module:
            return move_to_device_pass(deepcopy(program), device).module(check_guards=False)

        self.graph_on = graph_on

    def run(self, x: Tensor) -> Any:
        if x.device.type == "cpu":
            return self.model(x)
        state = dict(self.named_parameters(remove_duplicate=False)) | dict(self.named_buffers())
        state = {key.removeprefix("model."): value for key, value in state.items()}
        return torch.func.functional_call(self.graph_on(x.device), state, (x,), tie_weights=False)


def _only_input(inputs: list[Any], shape: Callable[[Any], Any]) -> Any:
    if len(inputs) != 1 or len(shape(inputs[0])) != 4:
        raise PubDefError(
            f"It takes inputs of shapes {[list(shape(item)) for item in inputs]}, and not one batch of "
            "images with four dimensions. Call it from a 'predict' function."
        )
    return inputs[0]


def open_onnx(file: Path, config: ModelConfig | None = None) -> Program:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The caller may have imported it before us.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    images = _only_input(session.get_inputs(), lambda item: item.shape)
    if images.type not in _ONNX_TYPES:
        raise PubDefError(f"It takes a {images.type}. Call it from a 'predict' function.")
    shape = [size if isinstance(size, int) and size > 0 else None for size in images.shape]
    notes = {key.lower(): value for key, value in session.get_modelmeta().custom_metadata_map.items()}
    batch = (shape[0], shape[0]) if shape[0] else None
    declared = Declared(shape, _ONNX_TYPES[images.type], batch, notes, images.name)
    outputs = session.get_outputs()
    wanted = [output.name for output in outputs if output.type != "tensor(string)"] or [outputs[0].name]
    if config and not config.options.get("every_output"):  # Its folder was saved with this one.
        tensors = [output.name for output in outputs if output.type.startswith("tensor")]
        wanted = [*(name for name in ANSWER_NAMES if name in tensors and name != "main"), *tensors][:1]
    names = config and (config.options.get("names") or config.task.classes)

    def as_tensor(value: Any) -> Tensor:
        if isinstance(value, list) and isinstance(value[0], dict):  # ZipMap's: a score for each name.
            notes.setdefault("classes", json.dumps(list(map(str, value[0]))))
            return torch.tensor([list(scores.values()) for scores in value])
        if (array := np.asarray(value)).dtype.kind in "OU" and config:
            named = Replies(config.task.model_copy(update={"classes": names}))
            return torch.from_numpy(named.read(array, len(array))[0]).long()
        return torch.from_numpy(array)

    def run(x: Tensor) -> Tensor | dict[str, Tensor]:
        values = map(as_tensor, session.run(wanted, {images.name: x.detach().cpu().numpy()}))
        return dict(zip(wanted, values, strict=True)) if len(wanted) > 1 else next(values)

    return Program(run, declared)


def _open_exported(file: Path, config: ModelConfig) -> Program:
    program = move_to_device_pass(torch.export.load(file), "cpu")
    nodes = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    images = _only_input([node.meta["val"] for node in nodes], lambda item: item.shape)
    shape = [size if isinstance(size, int) else None for size in images.shape]
    batch: Batch | None = (shape[0], shape[0]) if shape[0] else None
    limits = {str(symbol): limit for symbol, limit in program.range_constraints.items()}
    if limit := limits.get(str(images.shape[0])):
        # torch states a least size of 2 for a batch that may just as well be 1.
        fewest, most = int(limit.lower), int(limit.upper) if limit.upper < 2**31 else None
        batch = (fewest if fewest > 2 else 1, most)
    return Exported(program, Declared(shape, images.dtype, batch, metadata.of_archive(file)))


def _open_torchscript(file: Path, config: ModelConfig) -> Program:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load. is deprecated")
        return Program(torch.jit.load(file, map_location="cpu"), Declared(notes=metadata.of_archive(file)))


_OPENERS: dict[str, Callable[[Path, ModelConfig], Program]] = {
    "program.onnx": open_onnx,
    "program.pt2": _open_exported,
    "program.pt": _open_torchscript,
}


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


def build(config: ModelConfig, folder: Path) -> nn.Module:
    file = folder / config.options["file"]
    if not file.is_file() or file_digest(file) != config.options["sha256"]:
        raise DamagedArtifactError(folder, f"{file.name} is missing, cut short or changed")
    with _opening():
        return _OPENERS[file.name](file, config)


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
                (shutil.copyfile if spec.trust_pickle else copy_checked)(file, folder / "program.pt2")
                return folder / "program.pt2"
    raise PubDefError(
        "It is neither TorchScript nor a torch.export program, and its name does not end in .onnx. "
        "Give a checkpoint as the 'weights' of a 'factory', and call other formats from a 'predict' function."
    )


def _files(spec: ModelSpec, file: Path) -> list[Path]:
    """An ONNX file may keep its weights in others beside it."""
    if not spec.answers_only:
        return [file]
    import onnx

    tensors = onnx.load(file, load_external_data=False).graph.initializer
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [file, *(file.parent / place for place in sorted(places))]


def _preprocessing(declared: Declared, task: Task) -> Preprocessing:
    channels, height, width = declared.sides
    size = (height or task.shape[1], width or task.shape[2])
    steps = Preprocessing(resize=None if size == task.shape[1:] else size, channels=channels)
    takes_floats = declared.dtype not in (torch.uint8, torch.int8)
    if declared.dtype and not takes_floats:  # Grey levels, from 0 or from −128.
        steps = steps.model_copy(update={"mean": [-torch.iinfo(declared.dtype).min / 255], "std": [1 / 255]})
    return steps.model_copy(update=metadata.colours(declared.notes, takes_floats=takes_floats))


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    file = Path(str(spec.file))
    if file.is_dir():
        raise PubDefError("It is a folder. Give one file, or a transformers model as 'huggingface'.")
    if not file.is_file():
        raise PubDefError("There is no such file.")
    if problem := flaw(file):
        raise PubDefError(f"It is not a model: {problem}.")
    folder.mkdir(parents=True, exist_ok=True)
    with _opening():
        copy = _copy(spec, file, folder)
        options: dict[str, Any] = {"file": copy.name, "sha256": file_digest(copy)}
        if spec.answers_only:
            names = with_refusal(spec.classes, spec.abstain_answer, task)
            options |= {"every_output": True, "names": names if names != "imagenet" else None}
        program = _OPENERS[copy.name](copy, ModelConfig(hub="file", options=options, task=task))
    declared, notes = program.declared, program.declared.notes
    if declared.name == processor.INPUT:
        for key, note in processor.beside(file).items():
            notes.setdefault(key, note)
    model = Published(
        program, options, _preprocessing(declared, task), files=_files(spec, file), batch=declared.batch
    )
    with suppress(Exception):  # Some name their classes in their answers. `discover` tells of a failure.
        blank = torch.zeros(declared.shape[0] or 1, *task.shape)
        steps = ModelConfig(hub="file", options={}, task=task, preprocessing=model.preprocessing)
        program(SingleModel(program, steps).preprocess(blank))
    model.classes = metadata.classes(notes, task)
    model.identities = json.loads(notes[IDENTITIES]) if IDENTITIES in notes else None
    model.learnt = from_notes(notes)
    model.decoding = metadata.decoding(notes)
    model.is_export = DECODING in notes
    if model.is_export or "image.nominalpixelrange" in notes:
        options["declares"] = list(metadata.WHOLE_PREPROCESSING if model.is_export else metadata.COLOUR_KEYS)
    model.shape = declared.sides
    return model
