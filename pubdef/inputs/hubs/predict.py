"""A user's function from uint8 NHWC images to answers. It stays where it is, and only scoring calls it."""

from pathlib import Path

from torch import nn

from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.labels import count_outputs, match_classes
from pubdef.inputs.models.settings import ModelSpec
from pubdef.user_code import imported, parse
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.provenance import digest, file_digest


def build(config: ModelConfig, folder: Path) -> nn.Module:
    raise PubDefError(
        f"{folder} stands for the function {config.options['function']}, and holds no network. "
        "It can be scored under transfer attacks, and nothing else."
    )


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    if spec.classes:  # A mistake in them should not wait for the attacks to finish.
        match_classes(spec.classes, count_outputs(spec.classes, task), task)
    origin, function = parse(str(spec.predict))
    if isinstance(origin, Path) and not origin.is_file():
        raise PubDefError("There is no such file.")
    with imported(origin, function) as (_, beside):
        pass  # Importing it checks that it exists, and finds the files that it needs.
    hashes = []
    if isinstance(origin, Path):
        hashes = [file_digest(file) for file in sorted({origin, *beside})]
    options = {
        "function": f"{origin}:{function}",
        "code": digest(hashes),
        "classes": spec.classes,
        "answer": spec.answer,
    }
    if spec.output:
        options["output"] = spec.output
    return Published(nn.Identity(), options)
