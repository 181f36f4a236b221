"""Weights as people save them, read without running their code and matched to a network in full."""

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
    """Yields a list of the choices that reading checkpoints in the block makes for the user."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _note(sentence: str) -> None:
    if (notes := _notes.get()) is not None:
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
    """Stands for a training script's own record, and has none of its code."""


def _plain_data() -> list[Any]:
    """What training scripts save beside their weights: arguments, paths, NumPy scores and learning curves."""
    makers: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    older = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    numbers = [type(np.dtype(code)) for code in "?ilqfd"]
    frozen = [(dict, f"frozendict{inner}.frozendict") for inner in ("", ".core", "._frozendict_py")]
    curves = (_Ignored, "cnns.nnlib.robustness.pni.code.utils_.utils.RecorderMeter")
    return [argparse.Namespace, PosixPath, np.dtype, np.ndarray, *makers, *older, *numbers, *frozen, curves]


def read_checkpoint(file: Path, trust_pickle: bool = False) -> Any:
    if problem := flaw(file):
        raise UnreadableCheckpointError(file, problem)
    try:
        if is_torchscript(file):
            return torch.jit.load(file, map_location="cpu") if trust_pickle else read_torchscript(file)
        with file.open("rb") as opened:
            if opened.read(9)[8:] == b"{":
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
                "Save the model's state_dict alone or, if you trust the file, set 'trust_pickle: true'."
            ) from None
        raise UnreadableCheckpointError(file, "it is cut short, damaged or in another format") from error


def _find_state(saved: Any) -> State | None:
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
    _note_choice(file, names := list(dict.fromkeys([*preferred, *usual, *averaged])))
    return _find_state(entries[names[0]] if names else saved)


def read_state(
    file: Path, trust_pickle: bool = False, entry: str | None = None, *, prefer_average: bool = False
) -> State:
    saved = read_checkpoint(file, trust_pickle)
    if state := _chosen_state(saved, file, entry, prefer_average):
        return {_WRAPPERS.sub("", key): value for key, value in state.items()}
    found = ", ".join(map(str, list(saved)[:8])) if isinstance(saved, Mapping) else type(saved).__name__
    place = f" under '{entry}'" if entry else ", bare or under 'state_dict'"
    raise PubDefError(f"{file} holds no weights{place}. It holds: {found}. Name one as 'weights_entry'.")


def locate(spec: ModelSpec) -> Path:
    """The file that `weights` names, downloaded if need be and checked against `sha256`."""
    assert spec.weights
    if is_url(spec.weights):
        return download(spec.weights, spec.sha256, anew=not spec.sha256)
    file = Path(spec.weights)
    if not file.is_file():
        raise PubDefError(f"'weights' names {file}, and there is no such file.")
    if problem := flaw(file, spec.sha256):
        raise PubDefError(f"{file} is not the expected checkpoint: {problem}.")
    return file


def read_weights(spec: ModelSpec) -> tuple[State, Path]:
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
    """The names, such as Lightning's `model.`, under which most wanted keys lie. The outermost come first."""
    counts = Counter(
        key[:start]
        for key in state
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    most = max(counts.values(), default=0)
    best = [prefix for prefix, count in counts.items() if count == most]
    return sorted(best, key=lambda prefix: prefix.count(".")) or [""]


def saved_shape(state: State, key: str) -> torch.Size | None:
    """The shape that a checkpoint has for one of a network's keys."""
    tensor = state.get(_prefixes(state, {key})[0] + key)
    return None if tensor is None else tensor.shape


def _covering_part(state: State, wanted: set[str], file: Path) -> State:
    """A checkpoint may also hold a loss's weights, a teacher or a moving average."""
    prefixes = _prefixes(state, wanted)
    part = _under(state, prefixes[0])
    if not all(key in part or "num_batches_tracked" in key for key in wanted):
        return part
    # More keys under the network's own names, or under a number, are those of a deeper network.
    own = {key.partition(".")[0] for key in wanted}
    part = {
        key: value for key, value in part.items() if (top := key.partition(".")[0]) in own or top.isdigit()
    }
    _note_choice(file, [prefix.removesuffix(".") or "(no prefix)" for prefix in prefixes])
    others = tuple(prefixes[1:])
    if left := [
        key for key in state if key.removeprefix(prefixes[0]) not in part and not key.startswith(others)
    ]:
        _note(f"{file.name} also holds {len(left)} keys that were left unused ({', '.join(left[:3])}).")
    return part


def load_state(network: nn.Module, state: State, file: Path) -> None:
    own = network.state_dict()
    names = {_WRAPPERS.sub("", key): key for key in own}
    state = {names.get(key, key): value for key, value in _covering_part(state, set(names), file).items()}
    # Old checkpoints lack batch norm's counter, and safetensors keeps one name of a tied weight.
    filled = {id(p) for key, p in network.named_parameters(remove_duplicate=False) if key in state}
    tied = {key for key, p in network.named_parameters(remove_duplicate=False) if id(p) in filled}
    faults = {
        "missing": [
            key for key in own if key not in state.keys() | tied and "num_batches_tracked" not in key
        ],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [
            f"{key} {tuple(value.shape)} for {tuple(own[key].shape)}"
            for key, value in state.items()
            if isinstance(own.get(key), Tensor)
            and not nn.parameter.is_lazy(own[key])
            and value.shape != own[key].shape
        ],
    }
    if report := [f"{len(keys)} {fault} ({', '.join(keys[:3])})" for fault, keys in faults.items() if keys]:
        raise PubDefError(
            f"The keys of {file} do not fit the network: {'; '.join(report)}. "
            "Check that the architecture and the input size are those that it was saved from."
        )
    own.clear()  # It keeps the version numbers, which quantised layers need.
    own.update(state)
    network.load_state_dict(own, strict=False)


@contextmanager
def supervised_loading(trust_pickle: bool) -> Iterator[list[Path]]:
    """Hold a library that fetches its own weights to our rules. Yields the files that it reads."""
    files: list[Path] = []

    def load(file: str | Path, *_: Any, **__: Any) -> Any:
        files.append(Path(file))
        return read_checkpoint(files[-1], trust_pickle)

    def transfer(url: str, target: str, *_: Any, **__: Any) -> None:
        download(url, target=Path(target))

    with patch("torch.load", load), patch("torch.hub.download_url_to_file", transfer):
        yield files
