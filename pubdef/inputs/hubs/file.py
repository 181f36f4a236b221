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
    """What a file declares about its input, and its metadata."""

    shape: list[int | None] = field(default_factory=lambda: [None] * 4)
    """The shape of its input. None stands for a dimension of any size."""
    dtype: torch.dtype | None = None
    batch: Batch | None = None
    notes: dict[str, str] = field(default_factory=dict)
    """Its metadata, with the keys in lower case."""
    name: str | None = None
    """The name of its input."""

    @property
    def channels_last(self) -> bool:
        return self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)

    @property
    def sides(self) -> tuple[Any, Any, Any]:
        """Channels, height and width. Where the input takes any size, the metadata may give one."""
        if self.channels_last:
            _, height, width, channels = self.shape
        else:
            _, channels, height, width = self.shape
        noted_height, noted_width = metadata.size(self.notes) or (None, None)
        return channels or metadata.channels(self.notes), height or noted_height, width or noted_width


class Program(nn.Module):
    """Calls a file's model on NCHW floats, converted to the layout and type that the file declares."""

    def __init__(self, model: Callable[[Tensor], Any], declared: Declared) -> None:
        super().__init__()
        self.model = model
        self.declared = declared

    def forward(self, x: Tensor) -> Any:
        dtype = self.declared.dtype or x.dtype
        if not dtype.is_floating_point:
            x = x.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if self.declared.channels_last:
            x = x.permute(0, 2, 3, 1)
        return self.run(x.to(dtype).contiguous())

    def run(self, x: Tensor) -> Any:
        return self.model(x)


class Exported(Program):
    """A torch.export program. Its graph names a device, which `to` ignores, so each device gets a copy."""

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


def _fixed_batch(shape: list[int | None]) -> Batch | None:
    if not shape[0]:
        return None
    return shape[0], shape[0]


def _wanted_outputs(outputs: list[Any], config: ModelConfig | None) -> list[str]:
    """The names of the ONNX outputs to compute."""
    if config and not config.options.get("every_output"):  # A folder without the option was saved with one.
        tensors = [output.name for output in outputs if output.type.startswith("tensor")]
        usual = [name for name in ANSWER_NAMES if name in tensors and name != "main"]
        return [*usual, *tensors][:1]
    return [output.name for output in outputs if output.type != "tensor(string)"] or [outputs[0].name]


def open_onnx(file: Path, config: ModelConfig | None = None) -> Program:
    """Open it in ONNX Runtime, on the CPU. With `config`, answers that are class names become labels."""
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
    declared = Declared(shape, _ONNX_TYPES[images.type], _fixed_batch(shape), notes, images.name)
    wanted = _wanted_outputs(session.get_outputs(), config)

    def as_tensor(value: Any) -> Tensor:
        if isinstance(value, list) and isinstance(value[0], dict):  # ZipMap gives a score for each name.
            notes.setdefault("classes", json.dumps(list(map(str, value[0]))))
            return torch.tensor([list(scores.values()) for scores in value])
        array = np.asarray(value)
        if array.dtype.kind in "OU" and config:
            names = config.options.get("names") or config.task.classes
            replies = Replies(config.task.model_copy(update={"classes": names}))
            labels, _ = replies.read(array, len(array))
            return torch.from_numpy(labels).long()
        return torch.from_numpy(array)

    def run(x: Tensor) -> Tensor | dict[str, Tensor]:
        values = session.run(wanted, {images.name: x.detach().cpu().numpy()})
        if len(wanted) > 1:
            return dict(zip(wanted, map(as_tensor, values), strict=True))
        return as_tensor(values[0])

    return Program(run, declared)


def _open_exported(file: Path, config: ModelConfig) -> Program:
    program = move_to_device_pass(torch.export.load(file), "cpu")
    nodes = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    images = _only_input([node.meta["val"] for node in nodes], lambda item: item.shape)
    shape = [size if isinstance(size, int) else None for size in images.shape]
    batch = _fixed_batch(shape)
    limits = {str(symbol): limit for symbol, limit in program.range_constraints.items()}
    limit = limits.get(str(images.shape[0]))
    if limit:
        fewest = int(limit.lower)
        if fewest <= 2:  # torch states a least size of 2 for a batch that may just as well be 1.
            fewest = 1
        most = None
        if limit.upper < 2**31:
            most = int(limit.upper)
        batch = (fewest, most)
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


def _is_exported_program(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith(("archive_format", "exported_program.json")) for name in archive.namelist())


def _copy(spec: ModelSpec, file: Path, folder: Path) -> Path:
    """Copy the file into the model's folder, under a name that tells its format."""
    if spec.answers_only:
        import onnx

        copy = folder / "program.onnx"
        onnx.save(onnx.load(file), copy)  # This also takes in the weights from files beside it.
    elif is_torchscript(file):
        copy = folder / "program.pt"
        shutil.copyfile(file, copy)
    elif _is_exported_program(file):
        copy = folder / "program.pt2"
        if spec.trust_pickle:
            shutil.copyfile(file, copy)
        else:
            copy_checked(file, copy)
    else:
        raise PubDefError(
            "It is neither TorchScript nor a torch.export program, and its name does not end in .onnx. Give "
            "a checkpoint as the 'weights' of a 'factory', and call other formats from a 'predict' function."
        )
    return copy


def _tensors(message: Any) -> Iterator[Any]:
    """Yield every tensor in a part of an ONNX model. Constants, branches and functions hold some too."""
    from google.protobuf.message import Message
    from onnx import TensorProto

    if isinstance(message, TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            parts = [value] if isinstance(value, Message) else value
            for part in parts:
                yield from _tensors(part)


def _files(spec: ModelSpec, file: Path) -> list[Path]:
    """The file and, for ONNX, the files beside it that hold its weights."""
    if not spec.answers_only:
        return [file]
    import onnx

    tensors = _tensors(onnx.load(file, load_external_data=False))
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [file, *(file.parent / place for place in sorted(places))]


def _preprocessing(declared: Declared, task: Task) -> Preprocessing:
    channels, height, width = declared.sides
    size = (height or task.shape[1], width or task.shape[2])
    resize = None if size == task.shape[1:] else size
    steps = Preprocessing(resize=resize, channels=channels)
    takes_floats = declared.dtype not in (torch.uint8, torch.int8)
    if declared.dtype and not takes_floats:  # Grey levels, from 0 or from −128.
        steps = steps.model_copy(update={"mean": [-torch.iinfo(declared.dtype).min / 255], "std": [1 / 255]})
    return steps.model_copy(update=metadata.colours(declared.notes, takes_floats=takes_floats))


def _run_once(program: Program, preprocessing: Preprocessing, task: Task) -> None:
    """Show it blank images. Some files name their classes only in their answers, which adds to the notes."""
    with suppress(Exception):  # `discover` runs it again, and reports any failure.
        blank = torch.zeros(program.declared.shape[0] or 1, *task.shape)
        config = ModelConfig(hub="file", options={}, task=task, preprocessing=preprocessing)
        program(SingleModel(program, config).preprocess(blank))


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    file = Path(str(spec.file))
    if file.is_dir():
        raise PubDefError("It is a folder. Give one file, or a transformers model as 'huggingface'.")
    if not file.is_file():
        raise PubDefError("There is no such file.")
    problem = flaw(file)
    if problem:
        raise PubDefError(f"It is not a model: {problem}.")

    folder.mkdir(parents=True, exist_ok=True)
    with _opening():
        copy = _copy(spec, file, folder)
        options: dict[str, Any] = {"file": copy.name, "sha256": file_digest(copy)}
        if spec.answers_only:
            names = with_refusal(spec.classes, spec.abstain_answer, task)
            options["every_output"] = True
            options["names"] = None if names == "imagenet" else names
        program = _OPENERS[copy.name](copy, ModelConfig(hub="file", options=options, task=task))

    declared = program.declared
    notes = declared.notes
    if declared.name == processor.INPUT:
        for key, note in processor.beside(file).items():
            notes.setdefault(key, note)
    preprocessing = _preprocessing(declared, task)
    model = Published(program, options, preprocessing, files=_files(spec, file), batch=declared.batch)
    _run_once(program, preprocessing, task)
    model.classes = metadata.classes(notes, task)
    if IDENTITIES in notes:
        model.identities = json.loads(notes[IDENTITIES])
    model.learnt = from_notes(notes)
    model.decoding = metadata.decoding(notes)
    model.is_export = DECODING in notes
    if model.is_export:
        options["declares"] = list(metadata.WHOLE_PREPROCESSING)
    elif "image.nominalpixelrange" in notes:
        options["declares"] = list(metadata.COLOUR_KEYS)
    model.shape = declared.sides
    return model
