"""An architecture by its name, trained here or with weights from a path or a URL."""

from pathlib import Path
from typing import Any

from torch import nn

from pubdef.inputs.hubs.factory import CODE, from_file
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.own_architecture import own_network
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.models.architectures.table import is_own
from pubdef_core.models.classifier import ModelConfig, Preprocessing


def any_architecture(name: str, shape: tuple[int, int, int], classes: int) -> nn.Module:
    """Build an untrained network, from a built-in name or a user's `FILE.py:NAME`."""
    if is_own(name):
        return own_network(name, shape, classes)[0]
    return build_architecture(name, shape, classes)


def build(config: ModelConfig, folder: Path) -> nn.Module:
    options = config.options
    task = config.task
    channels, height, width = options.get("shape", task.shape)
    outputs = options.get("outputs", len(task.classes))
    name = options["name"]
    if is_own(name):  # A file that could not be copied has an absolute path, which the join keeps.
        name = str(folder / CODE / name)
    return any_architecture(name, (channels, height, width), outputs)


def to_train(name: str, task: Task, folder: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    """A fresh network, and the options from which `build` makes it again. A user's code goes in `folder`.

    It is copied now, since its file may be edited before training ends.
    """
    classes = len(task.classes)
    if not is_own(name) or folder is None:
        return any_architecture(name, task.shape, classes), {"name": name}

    def make(file: Path, function: str) -> tuple[nn.Module, list[Path]]:
        return own_network(f"{file}:{function}", task.shape, classes)

    file, _, function = name.rpartition(":")
    made = from_file(Path(file), function, (folder / CODE).resolve(), make)
    return made.network, {"name": f"{made.options['file']}:{function}", "code": made.options["code"]}


def untrained(name: str, shape: tuple[int, int, int], outputs: int) -> tuple[nn.Module, dict[str, Any]]:
    """A built-in network, and the options from which `build` makes it again."""
    return build_architecture(name, shape, outputs), {"name": name, "shape": list(shape), "outputs": outputs}


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    """Load `weights` into the architecture, with as many channels and outputs as the checkpoint has."""
    from pubdef.inputs.models.checkpoints import load_state, read_weights, saved_shape

    state, file = read_weights(spec)
    name = str(spec.architecture)
    height, width = spec.input_size or task.shape[1:]
    channels = task.shape[0]
    outputs = len(task.classes)
    network, options = untrained(name, (channels, height, width), outputs)
    matrices = [key for key, parameter in network.named_parameters() if parameter.ndim > 1]
    first = saved_shape(state, matrices[0])
    if first and len(first) == 4 and first[1] in (1, 3):
        channels = first[1]
    last = saved_shape(state, matrices[-1])
    if last:
        outputs = last[0]
    if (channels, outputs) != (task.shape[0], len(task.classes)):
        network, options = untrained(name, (channels, height, width), outputs)
    load_state(network, state, file)
    return Published(network, options, Preprocessing(channels=channels), files=[file])
