"""A user's function that makes a network: `nets.py:build` or `package.module:function`."""

import inspect
import logging
import shutil
import sys
from pathlib import Path

from torch import nn

from pubdef_core.artifacts import remove
from pubdef_core.errors import PubDefError
from pubdef_core.models.checkpoints import load_state, read_weights
from pubdef_core.models.classifier import Blueprint
from pubdef_core.models.hubs.code import CODE, call, package_root, parse
from pubdef_core.models.hubs.published import Published
from pubdef_core.provenance import digest, file_digest
from pubdef_core.study.data import Task
from pubdef_core.study.models import ModelSpec


def build(blueprint: Blueprint, folder: Path) -> nn.Module:
    options = blueprint.options
    # An absolute `file` is one that does not work away from its own folder.
    origin = options.get("module") or (folder / CODE / options["file"]).resolve()
    return call(origin, options["function"])[0]


def _from_file(file: Path, function: str, copies: Path) -> Published:
    if not file.is_file():
        raise PubDefError(f"'factory' names {file}, and there is no such file.")
    network, used = call(file, function)
    root = package_root(file)
    remove(copies)
    for source in used:
        copy = copies / source.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    place = file.relative_to(root)
    try:
        call(copies / place, function)
    except PubDefError:
        logging.getLogger(__name__).warning("%s needs the files around it, so it must stay in place.", file)
        remove(copies)
        place = file
    code = digest([file_digest(source) for source in used])
    return Published(network, {"file": place.as_posix(), "function": function, "code": code})


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    origin, function = parse(str(spec.factory))
    if isinstance(origin, Path):
        model = _from_file(origin, function, (folder / CODE).resolve())
    else:
        network = call(origin, function)[0]
        code = file_digest(Path(inspect.getfile(sys.modules[origin])))
        model = Published(network, {"module": origin, "function": function, "code": code})
    if spec.weights:
        state, file = read_weights(spec)
        load_state(model.network, state, file)
        model.files = [file]
    return model
