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
    """A built-in one, or a user's."""
    if is_own(name):
        return own_network(name, shape, classes)[0]
    return build_architecture(name, shape, classes)


def build(config: ModelConfig, folder: Path) -> nn.Module:
    options, task = config.options, config.task
    channels, height, width = options.get("shape", task.shape)
    outputs = options.get("outputs", len(task.classes))
    name = options["name"]
    if is_own(name):  # An absolute file is one that does not work away from its own folder.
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
    """A network, and the options from which `build` makes it again."""
    return build_architecture(name, shape, outputs), {"name": name, "shape": list(shape), "outputs": outputs}


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    """The checkpoint tells how many channels go in and how many classes come out."""
    from pubdef.inputs.models.checkpoints import load_state, read_weights, saved_shape

    state, file = read_weights(spec)
    name, (height, width) = str(spec.architecture), spec.input_size or task.shape[1:]
    channels, outputs = task.shape[0], len(task.classes)
    network, options = untrained(name, (channels, height, width), outputs)
    matrices = [key for key, parameter in network.named_parameters() if parameter.ndim > 1]
    if (first := saved_shape(state, matrices[0])) and len(first) == 4 and first[1] in (1, 3):
        channels = first[1]
    if last := saved_shape(state, matrices[-1]):
        outputs = last[0]
    if (channels, outputs) != (task.shape[0], len(task.classes)):
        network, options = untrained(name, (channels, height, width), outputs)
    load_state(network, state, file)
    return Published(network, options, Preprocessing(channels=channels), files=[file])
