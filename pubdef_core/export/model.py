"""A saved model for deployment: its weights under their own keys, and a program that needs only torch."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from pubdef_core.artifacts import write_json
from pubdef_core.errors import PubDefError
from pubdef_core.export.destination import new_folder
from pubdef_core.models.card import WEIGHTS
from pubdef_core.models.classifier import Classifier, Single
from pubdef_core.models.committee import Committee
from pubdef_core.models.folder import load_model
from pubdef_core.models.hubs.published import Logits

PROGRAM = "model.pt2"
DESCRIPTION = "export.json"
CHECKED_BATCHES = (1, 3)
"""Neither is the size that the program is traced at."""


def _is_random(model: torch.nn.Module) -> bool:
    return any(isinstance(part, Committee) and part.policy.is_random for part in model.modules())


def _write_weights(model: Single, file: Path) -> None:
    network = model.network
    while isinstance(network, Logits):  # Our wrapper would put its own prefix on every key.
        network = network.model
    state = network.state_dict()
    file.write_bytes(save({key: t.clone(memory_format=torch.contiguous_format) for key, t in state.items()}))


def _write_program(model: Classifier, file: Path) -> None:
    """Save the program, then open that file and compare it with the model."""
    generator = torch.Generator().manual_seed(0)
    example, *probes = (torch.rand(n, *model.task.shape, generator=generator) for n in (2, *CHECKED_BATCHES))
    try:
        program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, file)
        reopened = torch.export.load(file).module()
        with torch.no_grad():
            for images in probes:
                torch.testing.assert_close(reopened(images), model(images), rtol=1e-4, atol=1e-4)
    except OSError:
        raise
    except Exception as error:  # Tracing runs someone else's code.
        cause = str(error).strip().partition("\n")[0]
        raise PubDefError(
            f"torch.export cannot reproduce this model on every batch ({type(error).__name__}: {cause}). "
            "Export just its weights with --weights-only."
        ) from error


def _write(model: Classifier, folder: Path, *, program: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    described: dict[str, Any] = {"classes": model.classes, "shape": model.task.shape}
    if isinstance(model, Committee):
        described |= {"policy": model.policy.model_dump(), "members": len(model.members)}
        for number, member in enumerate(model.members):
            assert isinstance(member, Classifier)
            _write(member, folder / "members" / str(number), program=program and _is_random(model))
    else:
        assert isinstance(model, Single)
        described |= model.blueprint.model_dump(include={"preprocessing", "outputs"})
        _write_weights(model, folder / WEIGHTS)
    if program and not _is_random(model):
        _write_program(model, folder / PROGRAM)
    write_json(folder / DESCRIPTION, described)


def export_model(path: Path, output: Path, *, program: bool = True) -> bool:
    """Return whether the model is random. One program would freeze a draw, so each member gets one."""
    with new_folder(output, path) as folder:
        model = load_model(path).requires_grad_(False)
        _write(model, folder, program=program)
    return _is_random(model)
