"""Stores a ready-made model, so that no later job needs the network.

A user's code can open any file, also through a library that Python cannot watch. So such a model gets a
record of the files that it read and of its answers, and each run builds it again and compares. The task's
folder stands for the stored images too, so that one process checks both.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pubdef_core
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.card import BEHAVIOUR, read_card
from pubdef.inputs.models.fetch import fetched
from pubdef.inputs.models.folder import load_model, save_single
from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import package_root
from pubdef.user_code import parse
from pubdef_core.data.task import Task
from pubdef_core.files import write_json
from pubdef_core.provenance import file_digest


def _download(folder: Path, *, spec: ModelSpec, task: Task) -> None:
    model, provenance, identities = fetched(spec, task, folder)
    save_single(model, folder, provenance, identities)


TOLERANCE = 1e-4
"""Of the largest output. Another processor rounds otherwise, and that is no change."""


@contextmanager
def _files_read() -> Iterator[set[Path]]:
    files: set[Path] = set()
    watching = [True]

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            watching
            and event == "open"
            and not isinstance(arguments[0], int)
            and not arguments[2] & os.O_ACCMODE
        ):
            name = os.fsdecode(arguments[0])
            with suppress(ValueError):
                name = source_from_cache(name) if name.endswith(".pyc") else name
            files.add(Path(name).absolute())

    sys.addaudithook(hook)  # Python offers no way to remove one.
    try:
        yield files
    finally:
        watching.clear()


def _own_files(files: set[Path], factory: str, folder: Path) -> list[Path]:
    """Those in the factory's project. Caches and libraries vary, and show in the answers if they matter."""
    origin = factory.rpartition(":")[0]
    top = None if origin.endswith(".py") else find_spec(origin.partition(".")[0])
    project = Path(next(iter(top.submodule_search_locations or ()), None) or str(top.origin)) if top else None
    root = (project or package_root(Path(origin))).resolve()
    others = [
        Path(place).resolve()
        for place in (
            folder,
            Path.cwd(),
            sys.prefix,
            Path(pubdef_core.__file__).parent,
            Path(__file__).parent,
        )
    ]
    others = [place for place in others if not root.is_relative_to(place)]
    inside = {file for file in map(Path.resolve, files) if file.is_relative_to(root) and file.is_file()}
    return [file for file in inside if not any(map(file.is_relative_to, others))]


def _answers(folder: Path, task: Task) -> list[float]:
    """On noise of four grains, since a network may give all fine noise one answer."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    grains = [torch.rand(2, task.shape[0], side, side) for side in (2, 4, 8, max(task.shape[1:]))]
    images = torch.cat([F.interpolate(grain, task.shape[1:], mode="bilinear") for grain in grains])
    with torch.no_grad():
        return load_model(folder)(images).double().nan_to_num().flatten().tolist()


def fetch_model(folder: Path, *, spec: ModelSpec, task: Task) -> None:
    if not spec.may_read_files:
        return _download(folder, spec=spec, task=task)
    with _files_read() as files:
        _download(folder, spec=spec, task=task)
        answers = _answers(folder, task)
    read = sorted(
        {file_digest(file) for file in _own_files(files, spec.factory, folder)} if spec.factory else ()
    )
    write_json(folder / BEHAVIOUR, {"files": read, "answers": answers})


def _same_weights(new: Path, old: Path) -> bool:
    """A transformers model's may be stored under the names of another release."""
    if read_card(new)["weights_sha256"] == read_card(old)["weights_sha256"]:
        return True
    if "transformers" not in sys.modules:
        return False
    now = load_model(new).state_dict()
    then = load_model(old).state_dict()
    return now.keys() == then.keys() and all(torch.equal(now[key], then[key]) for key in now)


def _has_moved(card: dict[str, Any], spec: ModelSpec) -> bool:
    """Whether a factory that was not copied is now elsewhere than the saved model looks for it."""
    if not spec.factory:
        return False
    file = Path(card["blueprint"]["options"].get("file", ""))
    return file.is_absolute() and file != parse(spec.factory)[0]


def is_unchanged(folder: Path, spec: ModelSpec, task: Task) -> bool:
    saved = read_card(folder)
    if _has_moved(saved, spec):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        fetch_model(Path(scratch), spec=spec, task=task)
        card = read_card(Path(scratch))
        if not _same_weights(Path(scratch), folder):
            return False
        if not spec.may_read_files:
            return all(card.get(key) == saved.get(key) for key in ("blueprint", "state_sha256"))
        now = json.loads(Path(scratch, BEHAVIOUR).read_bytes())
    if spec.file and card["digest"] != saved["digest"]:
        return False
    then = json.loads((folder / BEHAVIOUR).read_bytes())
    if now["files"] != then["files"] or len(now["answers"]) != len(then["answers"]):
        return False
    return np.allclose(
        now["answers"], then["answers"], rtol=0, atol=TOLERANCE * np.abs(then["answers"]).max()
    )


def _unchanged(folder: Path, keys: dict[str, Any]) -> list[Path]:
    task_folder = Path("data/task")
    if folder == task_folder:
        from workflow_scripts.describe_data import unchanged_data

        return list(unchanged_data(folder, spec=DataSpec(**keys["spec"]), owner=ModelSpec(**keys["owner"])))
    task = Task.model_validate_json((task_folder / "task.json").read_bytes())
    return [folder] if is_unchanged(folder, ModelSpec(**keys), task) else []


def unchanged(saved: Mapping[str, dict[str, Any]]) -> list[Path]:
    """Of these folders, each with its keys, those that would come out the same."""
    found: list[Path] = []
    for path, keys in saved.items():
        with suppress(Exception):  # Its job meets the same fault, and reports it.
            found += _unchanged(Path(path), keys)
    return found
