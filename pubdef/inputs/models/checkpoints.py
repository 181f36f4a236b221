"""Reads checkpoints without running their code, and loads them into a network only if every key fits."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PosixPath
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pubdef.downloads import download, flaw, is_url
from pubdef.inputs.models.settings import ModelSpec
from pubdef.inputs.models.torchscript import is_torchscript, read_torchscript
from pubdef_core.errors import PubDefError

State = dict[str, Tensor]
_ENTRIES = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_AVERAGED = ("state_dict_ema", "model_ema")
"""Where timm's training script keeps the moving average of the weights, which timm then prefers."""
_WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_orig_mod\.")
"""What DataParallel and torch.compile add to keys."""


_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Yield a list that collects a warning for each choice made while the block reads checkpoints."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _note(sentence: str) -> None:
    notes = _notes.get()
    if notes is not None:
        notes.append(sentence)


def _note_choice(file: Path, names: list[str]) -> None:
    if len(names) > 1:
        _note(
            f"{file.name} holds several sets of weights ({', '.join(names)}), and '{names[0]}' was taken. "
            "Choose one with 'weights_entry'."
        )


class UnreadableCheckpointError(PubDefError):
    def __init__(self, file: Path, problem: str) -> None:
        super().__init__(f"{file} is not a checkpoint that can be read: {problem}. Fetch or save it again.")


class _Ignored:
    """Takes the place of a training script's own class in a pickle, and runs none of its code."""


def _plain_data() -> list[Any]:
    """The harmless types that training scripts save beside their weights, such as arguments and arrays."""
    makers: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    older = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    numbers = [type(np.dtype(code)) for code in "?ilqfd"]
    frozen = [(dict, f"frozendict{inner}.frozendict") for inner in ("", ".core", "._frozendict_py")]
    curves = (_Ignored, "cnns.nnlib.robustness.pni.code.utils_.utils.RecorderMeter")
    return [argparse.Namespace, PosixPath, np.dtype, np.ndarray, *makers, *older, *numbers, *frozen, curves]


def read_checkpoint(file: Path, trust_pickle: bool = False) -> Any:
    """Read a safetensors, TorchScript or `torch.save` file. Its code runs only with `trust_pickle`."""
    problem = flaw(file)
    if problem:
        raise UnreadableCheckpointError(file, problem)
    try:
        if is_torchscript(file):
            if trust_pickle:
                return torch.jit.load(file, map_location="cpu")
            return read_torchscript(file)
        with file.open("rb") as opened:
            if opened.read(9)[8:] == b"{":  # safetensors starts with a length, and then a JSON header.
                return load_file(file)
            opened.seek(0)
            with torch.serialization.safe_globals(_plain_data()):
                return torch.serialization.load(opened, map_location="cpu", weights_only=not trust_pickle)
    except ImportError as error:
        raise PubDefError(f"{file} needs code that is not installed ({error}). Save a state_dict.") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        needs = re.search(r"GLOBAL (\S+)", str(error))
        if needs and isinstance(error, pickle.UnpicklingError):
            raise PubDefError(
                f"{file} holds more than weights ({needs[1]}), so opening it could run code. "
                "Save the model's state_dict alone or, if you trust the file, set 'trust_pickle: true'.",
                keys=["trust_pickle"],
            ) from None
        raise UnreadableCheckpointError(file, "it is cut short, damaged or in another format") from error


def _find_state(saved: Any) -> State | None:
    """The state dict in what was saved: bare, in a module, first in a list, or under a usual entry."""
    if isinstance(saved, nn.Module):
        return saved.state_dict()
    if isinstance(saved, list | tuple) and saved:
        return _find_state(saved[0])
    if not isinstance(saved, Mapping) or not saved:
        return None
    if all(isinstance(value, Tensor) or "_packed_params" in str(key) for key, value in saved.items()):
        return dict(saved)
    return next(filter(None, (_find_state(saved.get(entry)) for entry in _ENTRIES)), None)


def _under(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _chosen_state(saved: Any, file: Path, entry: str | None, prefer_average: bool) -> State | None:
    """The weights under `entry`, or else the likeliest set. A choice among several is noted."""
    entries = saved if isinstance(saved, Mapping) else {}
    if entry:
        return _find_state(entries.get(entry)) or _under(_find_state(saved) or {}, f"{entry}.")
    usual = [name for name in _ENTRIES if _find_state(entries.get(name))][:1]
    averaged = [
        name
        for name, value in entries.items()
        if re.search(r"(\b|_)ema(\b|_)", str(name)) and _find_state(value)
    ]
    preferred = [name for name in _AVERAGED if prefer_average and name in averaged]
    names = list(dict.fromkeys([*preferred, *usual, *averaged]))
    if not names:
        return _find_state(saved)
    _note_choice(file, names)
    return _find_state(entries[names[0]])


def read_state(
    file: Path, trust_pickle: bool = False, entry: str | None = None, *, prefer_average: bool = False
) -> State:
    """The weights in a checkpoint, without the prefixes of DataParallel and torch.compile."""
    saved = read_checkpoint(file, trust_pickle)
    state = _chosen_state(saved, file, entry, prefer_average)
    if state:
        return {_WRAPPERS.sub("", key): value for key, value in state.items()}
    found = type(saved).__name__
    if isinstance(saved, Mapping):
        found = ", ".join(map(str, list(saved)[:8]))
    place = f" under '{entry}'" if entry else ", bare or under 'state_dict'"
    raise PubDefError(
        f"{file} holds no weights{place}. It holds: {found}. Name one as 'weights_entry'.",
        keys=["weights_entry"],
    )


def locate(spec: ModelSpec) -> Path:
    """The file that `weights` names, downloaded if need be and checked against `sha256`."""
    assert spec.weights
    if is_url(spec.weights):
        return download(spec.weights, spec.sha256, anew=not spec.sha256)
    file = Path(spec.weights)
    if not file.is_file():
        raise PubDefError(f"'weights' names {file}, and there is no such file.")
    problem = flaw(file, spec.sha256)
    if problem:
        raise PubDefError(f"{file} is not the expected checkpoint: {problem}.")
    return file


def read_weights(spec: ModelSpec) -> tuple[State, Path]:
    """The weights that `weights` names, and their file. A download that cannot be read is deleted."""
    file = locate(spec)
    try:
        return read_state(file, spec.trust_pickle, spec.weights_entry, prefer_average=bool(spec.timm)), file
    except UnreadableCheckpointError as error:
        if not is_url(str(spec.weights)):
            raise
        file.unlink(missing_ok=True)
        raise PubDefError(
            f"{spec.weights} did not give a whole checkpoint. Check it and try again."
        ) from error


def _prefixes(state: State, wanted: set[str]) -> list[str]:
    """The prefixes, such as Lightning's `model.`, under which most wanted keys lie, outermost first."""
    counts = Counter[str]()
    for key in state:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        counts.update(key[:start] for start in starts if key[start:] in wanted)
    most = max(counts.values(), default=0)
    best = [prefix for prefix, count in counts.items() if count == most]
    return sorted(best, key=lambda prefix: prefix.count(".")) or [""]


def saved_shape(state: State, key: str) -> torch.Size | None:
    """The shape that a checkpoint has for one of a network's keys."""
    tensor = state.get(_prefixes(state, {key})[0] + key)
    if tensor is None:
        return None
    return tensor.shape


def _top_name(key: str) -> str:
    return key.partition(".")[0]


def _covering_part(state: State, wanted: set[str], file: Path) -> State:
    """The part of `state` that is for our network, and not for a loss, a teacher or a moving average."""
    prefixes = _prefixes(state, wanted)
    part = _under(state, prefixes[0])
    if not all(key in part or "num_batches_tracked" in key for key in wanted):
        return part
    # Extra keys under the network's own names, or under a number, belong to a deeper network. They stay,
    # so that loading fails.
    own = set(map(_top_name, wanted))
    part = {key: value for key, value in part.items() if _top_name(key) in own or _top_name(key).isdigit()}
    _note_choice(file, [prefix.removesuffix(".") or "(no prefix)" for prefix in prefixes])
    others = tuple(prefixes[1:])
    left = [key for key in state if key.removeprefix(prefixes[0]) not in part and not key.startswith(others)]
    if left:
        _note(f"{file.name} also holds {len(left)} keys that were left unused ({', '.join(left[:3])}).")
    return part


def _misfits(network: nn.Module, own: State, state: State) -> list[str]:
    """Describe the keys of `state` that are missing, unexpected or of another shape than in `own`."""
    # safetensors keeps only one name of a tied weight, and old checkpoints lack batch norm's counter.
    parameters = dict(network.named_parameters(remove_duplicate=False))
    filled = {id(parameter) for key, parameter in parameters.items() if key in state}
    given = state.keys() | {key for key, parameter in parameters.items() if id(parameter) in filled}
    missing = [key for key in own if key not in given and "num_batches_tracked" not in key]
    unexpected = [key for key in state if key not in own]
    misshapen = []
    for key, value in state.items():
        wanted = own.get(key)
        if isinstance(wanted, Tensor) and not nn.parameter.is_lazy(wanted) and value.shape != wanted.shape:
            misshapen.append(f"{key} {tuple(value.shape)} for {tuple(wanted.shape)}")
    faults = {"missing": missing, "unexpected": unexpected, "of another shape": misshapen}
    return [f"{len(keys)} {fault} ({', '.join(keys[:3])})" for fault, keys in faults.items() if keys]


def load_state(network: nn.Module, state: State, file: Path) -> None:
    """Load the weights that were read from `file`, or stop and say which keys do not fit."""
    own = network.state_dict()
    names = {_WRAPPERS.sub("", key): key for key in own}
    state = {names.get(key, key): value for key, value in _covering_part(state, set(names), file).items()}
    misfits = _misfits(network, own, state)
    if misfits:
        raise PubDefError(
            f"The keys of {file} do not fit the network: {'; '.join(misfits)}. "
            "Check that the architecture and the input size are those that it was saved from."
        )
    own.clear()  # It keeps the version numbers, which quantised layers need.
    own.update(state)
    network.load_state_dict(own, strict=False)


@contextmanager
def supervised_loading(trust_pickle: bool) -> Iterator[list[Path]]:
    """Make a library in the block use our safe reader and our downloader. Yields the files that it reads."""
    files: list[Path] = []

    def load(file: str | Path, *_: Any, **__: Any) -> Any:
        files.append(Path(file))
        return read_checkpoint(files[-1], trust_pickle)

    def transfer(url: str, target: str, *_: Any, **__: Any) -> None:
        download(url, target=Path(target))

    with patch("torch.load", load), patch("torch.hub.download_url_to_file", transfer):
        yield files
