"""A saved model for deployment: its weights under their own keys, and programs that need nothing of ours."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from pubdef_core.artifacts import write_json
from pubdef_core.errors import PubDefError
from pubdef_core.export.destination import new_folder
from pubdef_core.export.onnx import write_onnx
from pubdef_core.models.card import IDENTITIES, WEIGHTS, member_folders, read_card
from pubdef_core.models.classifier import Classifier, Single
from pubdef_core.models.committee import Committee
from pubdef_core.models.folder import load_model, split_state
from pubdef_core.models.hubs.file import open_onnx
from pubdef_core.models.hubs.published import Logits

PROGRAM = "model.pt2"
ONNX = "model.onnx"
DESCRIPTION = "export.json"
CHECKED_BATCHES = (1, 3)
"""Neither is the size that the program is traced at."""


def _is_random(model: torch.nn.Module) -> bool:
    return any(isinstance(part, Committee) and part.policy.is_random for part in model.modules())


def _write_weights(model: Single, file: Path) -> None:
    network = model.network
    while isinstance(network, Logits):  # Our wrapper would put its own prefix on every key.
        network = network.model
    tensors, rest = split_state(network)
    if rest or (not tensors and model.blueprint.hub == "file"):
        raise PubDefError("This model's weights are quantised or hidden, so deploy it as it was given.")
    file.write_bytes(save(tensors))


def _compare(reopened: Callable[[torch.Tensor], torch.Tensor], model: Classifier) -> None:
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for images in (torch.rand(n, *model.task.shape, generator=generator) for n in CHECKED_BATCHES):
            torch.testing.assert_close(reopened(images), model(images), rtol=1e-4, atol=1e-4)


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _write_programs(model: Classifier, folder: Path, notes: dict[str, str], *, onnx: bool) -> None:
    """Save each program, then open that file and compare it with the model."""
    example = torch.rand(2, *model.task.shape, generator=torch.Generator().manual_seed(0))
    try:
        program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, folder / PROGRAM, extra_files=notes)
        _compare(torch.export.load(folder / PROGRAM).module(), model)
    except OSError:
        raise
    except Exception as error:  # Tracing runs someone else's code.
        raise PubDefError(
            f"torch.export cannot reproduce this model on every batch ({_cause(error)}). "
            "Export just its weights with --weights-only."
        ) from error
    if not onnx:
        return
    try:
        write_onnx(program, folder / ONNX, notes)
        _compare(open_onnx(folder / ONNX), model)
    except OSError:
        raise
    except Exception as error:
        (folder / ONNX).unlink(missing_ok=True)
        missing = isinstance(error, ImportError)
        cause = (
            "it needs `pip install 'pubdef[onnx]'`"
            if missing
            else f"it cannot reproduce the model ({_cause(error)})"
        )
        logging.getLogger(__name__).warning("%s is left out, because %s.", ONNX, cause)


def _write(model: Classifier, saved: Path, folder: Path, *, program: bool, onnx: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    described: dict[str, Any] = {"classes": model.classes, "shape": model.task.shape}
    if isinstance(model, Committee):
        described |= {"policy": model.policy.model_dump(), "members": len(model.members)}
        for number, (member, own) in enumerate(zip(model.members, member_folders(saved), strict=True)):
            assert isinstance(member, Classifier)
            _write(
                member,
                own,
                folder / "members" / str(number),
                program=program and _is_random(model),
                onnx=onnx,
            )
    else:
        assert isinstance(model, Single)
        described |= model.blueprint.model_dump(include={"preprocessing", "outputs"})
        described |= model.blueprint.model_dump(include={"convention", "serving"}, exclude_none=True)
        model.serving = None  # That is the server's work, before the program's.
        _write_weights(model, folder / WEIGHTS)
    if program and not _is_random(model):
        _write_programs(model, folder, {IDENTITIES: json.dumps(read_card(saved)["identities"])}, onnx=onnx)
    write_json(folder / DESCRIPTION, described)


def export_model(path: Path, output: Path, *, program: bool = True, onnx: bool = True) -> bool:
    """Return whether the model is random. One program would freeze a draw, so each member gets one."""
    with new_folder(output, path) as folder:
        model = load_model(path)
        for parameter in model.parameters():
            parameter.requires_grad_(False)
        _write(model, path, folder, program=program, onnx=onnx)
    return _is_random(model)
