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
from functools import cache
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pubdef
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

TOLERANCE = 1e-4
"""How far two answers may differ, as a share of the largest. Another processor rounds differently."""


def _download(folder: Path, *, spec: ModelSpec, task: Task) -> None:
    model, provenance, identities = fetched(spec, task, folder)
    save_single(model, folder, provenance, identities)


@cache
def _watchers() -> list[set[Path]]:
    """Return the sets that are told of each file that is read. The first call adds the audit hook.

    Python offers no way to remove a hook, and `audit()` fetches models in its caller's process.
    """
    watchers: list[set[Path]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not watchers or event != "open":
            return
        file, _, flags = arguments
        if isinstance(file, int) or flags & os.O_ACCMODE != os.O_RDONLY:
            return
        name = os.fsdecode(file)
        if name.endswith(".pyc"):
            with suppress(ValueError):
                name = source_from_cache(name)
        for files in watchers:
            files.add(Path(name).absolute())

    sys.addaudithook(hook)
    return watchers


@contextmanager
def _files_read() -> Iterator[set[Path]]:
    """Yield a set that collects the files which Python opens for reading within the block."""
    files: set[Path] = set()
    _watchers().append(files)
    try:
        yield files
    finally:
        _watchers().pop()


def _project_of(factory: str) -> Path:
    """Return the folder of a factory's project, or of its installed package."""
    origin = factory.rpartition(":")[0]
    if not origin.endswith(".py"):
        top = find_spec(origin.partition(".")[0])
        if top:
            places = [*(top.submodule_search_locations or ()), str(top.origin)]
            return Path(places[0]).resolve()
    return package_root(Path(origin)).resolve()


def _own_files(files: set[Path], factory: str, folder: Path) -> list[Path]:
    """Keep the files of the factory's project. Libraries vary, and show in the answers if they matter."""
    project = _project_of(factory)
    ours = [Path(file).parent for file in (pubdef.__file__, pubdef_core.__file__, __file__)]
    places = [folder, Path.cwd(), Path(sys.prefix), *ours]
    foreign = [place for place in map(Path.resolve, places) if not project.is_relative_to(place)]
    inside = {file for file in map(Path.resolve, files) if file.is_relative_to(project) and file.is_file()}
    return [file for file in inside if not any(map(file.is_relative_to, foreign))]


def _answers(folder: Path, task: Task) -> list[float]:
    """Return a model's outputs on fixed noise of four grains. It may give all fine noise one answer."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    grains = [torch.rand(2, task.shape[0], side, side) for side in (2, 4, 8, max(task.shape[1:]))]
    images = torch.cat([F.interpolate(grain, task.shape[1:], mode="bilinear") for grain in grains])
    with torch.no_grad():
        return load_model(folder)(images).double().nan_to_num().flatten().tolist()


def fetch_model(folder: Path, *, spec: ModelSpec, task: Task) -> None:
    """Store the model. If its code may read files, also record those files' hashes and its answers."""
    if not spec.may_read_files:
        _download(folder, spec=spec, task=task)
        return
    with _files_read() as files:
        _download(folder, spec=spec, task=task)
        answers = _answers(folder, task)
    digests = set()
    if spec.factory:
        digests = {file_digest(file) for file in _own_files(files, spec.factory, folder)}
    write_json(folder / BEHAVIOUR, {"files": sorted(digests), "answers": answers})


def _same_weights(new: Path, old: Path) -> bool:
    """Whether two saved models have equal weights, even if two releases of transformers named them."""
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


def _same_behaviour(new: Path, old: Path) -> bool:
    """Whether two saved models read the same files, and gave the same answers."""
    now = json.loads((new / BEHAVIOUR).read_bytes())
    then = json.loads((old / BEHAVIOUR).read_bytes())
    if now["files"] != then["files"] or len(now["answers"]) != len(then["answers"]):
        return False
    allowed = TOLERANCE * np.abs(then["answers"]).max()
    return np.allclose(now["answers"], then["answers"], rtol=0, atol=allowed)


def is_unchanged(folder: Path, spec: ModelSpec, task: Task) -> bool:
    """Fetch a saved model again, and say whether it comes out the same."""
    saved = read_card(folder)
    if _has_moved(saved, spec):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        again = Path(scratch)
        fetch_model(again, spec=spec, task=task)
        card = read_card(again)
        if not _same_weights(again, folder):
            return False
        if not spec.may_read_files:
            return all(card.get(key) == saved.get(key) for key in ("blueprint", "state_sha256"))
        if spec.file and card["digest"] != saved["digest"]:
            return False
        return _same_behaviour(again, folder)


def _unchanged(folder: Path, keys: dict[str, Any]) -> list[Path]:
    task_folder = Path("data/task")
    if folder == task_folder:
        from workflow_scripts.describe_data import unchanged_data

        return list(unchanged_data(folder, spec=DataSpec(**keys["spec"]), owner=ModelSpec(**keys["owner"])))
    task = Task.model_validate_json((task_folder / "task.json").read_bytes())
    if is_unchanged(folder, ModelSpec(**keys), task):
        return [folder]
    return []


def unchanged(saved: Mapping[str, dict[str, Any]]) -> list[Path]:
    """List the folders that would come out the same. `saved` gives the keys that each was made from."""
    found: list[Path] = []
    for path, keys in saved.items():
        with suppress(Exception):  # Its job meets the same fault, and reports it.
            found += _unchanged(Path(path), keys)
    return found
