"""Exports a saved model: its weights under their own keys, and programs that run without PubDef."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from pubdef.export.destination import new_folder
from pubdef.export.form import output_name, takes_one_image
from pubdef.export.native import weights, write_native
from pubdef.export.traces import clear_onnx, clear_program
from pubdef.inputs.data.learnt import to_notes
from pubdef.inputs.data.pixels import DEFAULT, with_defaults
from pubdef.inputs.hubs.file import open_onnx
from pubdef.inputs.hubs.published import NATIVE
from pubdef.inputs.models.card import DECODING, IDENTITIES, WEIGHTS, member_folders, read_card
from pubdef.inputs.models.deployed import abstention_of, show_outputs
from pubdef.inputs.models.folder import load_model, may_answer_outside
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.models.classifier import Classifier, SingleModel
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.settings import Abstention

PROGRAM = "model.pt2"
ONNX = "model.onnx"
DESCRIPTION = "export.json"
CHECKED_BATCHES = (1, 3)
"""Neither is the size that the program is traced at."""


def write_onnx(
    program: torch.export.ExportedProgram, file: Path, notes: Mapping[str, str], output: str
) -> None:
    converted = torch.onnx.export(program, input_names=["images"], output_names=[output], verbose=False)
    assert converted is not None
    clear_onnx(converted)
    converted.model.metadata_props.update(notes)
    converted.save(file, external_data=False)


def _is_random(model: torch.nn.Module) -> bool:
    return any(isinstance(part, Ensemble) and part.policy.is_random for part in model.modules())


def _compare(reopened: Callable[[torch.Tensor], torch.Tensor], model: Classifier) -> None:
    """Raise AssertionError unless the reopened program gives the model's answers on random images."""
    generator = torch.Generator().manual_seed(1)
    sizes = (1,) if takes_one_image(model) else CHECKED_BATCHES
    with torch.no_grad():
        for size in sizes:
            images = torch.rand(size, *model.task.shape, generator=generator)
            torch.testing.assert_close(reopened(images), model(images), rtol=1e-4, atol=1e-4)


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _write_programs(model: Classifier, folder: Path, notes: dict[str, str], *, onnx: bool) -> None:
    """Save each program, then open that file and compare it with the model."""
    example = torch.rand(2, *model.task.shape, generator=torch.Generator().manual_seed(0))
    try:
        if takes_one_image(model):
            program = torch.export.export(model, (example[:1],))
        else:
            program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        clear_program(program)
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
        write_onnx(program, folder / ONNX, notes, output_name(model))
        _compare(open_onnx(folder / ONNX), model)
    except OSError:
        raise
    except Exception as error:
        (folder / ONNX).unlink(missing_ok=True)
        if isinstance(error, ImportError):
            cause = "it needs `pip install 'pubdef[onnx]'`"
        else:
            cause = f"it cannot reproduce the model ({_cause(error)})"
        logging.getLogger(__name__).warning("%s is left out, because %s.", ONNX, cause)


def _input_in_words(model: Classifier) -> str:
    channels, height, width = model.task.shape
    colour = "RGB" if channels == 3 else "grey"
    batch = 1 if takes_one_image(model) else "batch"
    return (
        f"float32 {colour} pixels from 0 to 1, of shape ({batch}, {channels}, {height}, {width}). "
        "Do not normalise them: that is inside."
    )


def _write_members(model: Ensemble, saved: Path, folder: Path, *, program: bool, onnx: bool) -> None:
    for number, (member, own) in enumerate(zip(model.members, member_folders(saved), strict=True)):
        assert isinstance(member, Classifier)
        _write(member, own, folder / "members" / str(number), program=program, onnx=onnx)


def _write_weights(model: SingleModel, saved: Path, folder: Path, steps: Mapping[str, Any]) -> None:
    """Write the bare network, with the `steps` around it as metadata, and its library's own folder."""
    learnt = to_notes(model.learnt)
    (folder / WEIGHTS).write_bytes(save(weights(model), {"pubdef": json.dumps(steps)} | learnt))
    write_native(model, saved, folder / NATIVE)
    for file in (folder / NATIVE).glob("*.safetensors"):
        file.write_bytes(save(load_file(file), {"format": "pt"} | learnt))


def _check_abstention(model: Classifier, saved: Path, rule: Abstention) -> None:
    """Stop if the export's confidence would differ from the model's."""
    exported_outputs = len(model.classes) + (rule.output is not None)
    if rule.below and (rule.outputs or 0) > exported_outputs and may_answer_outside(saved):
        raise PubDefError(
            "The model's confidence counts outputs that the data has no class for, and an export "
            "would drop those. Deploy it as it was given."
        )


def _notes(model: Classifier, saved: Path, rule: Abstention | None) -> dict[str, str]:
    """The metadata of the programs."""
    outputs = list(model.classes)
    if rule and rule.answer is not None:
        outputs.append(rule.answer)
    notes = {
        IDENTITIES: json.dumps(read_card(saved)["identities"]),
        DECODING: json.dumps((model.task.decoding or DEFAULT).settings()),
        "classes": json.dumps(outputs, ensure_ascii=False),
        "input": _input_in_words(model),
        "Image.BitmapPixelFormat": "Rgb8" if model.task.shape[0] == 3 else "Gray8",
        "Image.ColorSpaceGamma": "SRGB",
        "Image.NominalPixelRange": "Normalized_0_1",
    }
    notes |= to_notes(model.learnt)
    if rule:
        notes["abstention"] = f"It was measured as refusing {rule.words}. The server must do so."
    return notes


def _write(
    model: Classifier, saved: Path, folder: Path, *, program: bool, onnx: bool, rule: Abstention | None = None
) -> None:
    """Export `model`, which was loaded from `saved`, into `folder`. This changes the model."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures = with_defaults(model.task.decoding or DEFAULT, model.task.shape)
    described: dict[str, Any] = {
        "classes": model.classes,
        "shape": model.task.shape,
        "programs": {"input": _input_in_words(model), "pictures": pictures.settings()},
    }
    if isinstance(model, Ensemble):
        described |= {"policy": model.policy.model_dump(), "members": len(model.members)}
        _write_members(model, saved, folder, program=program and _is_random(model), onnx=onnx)
    else:
        assert isinstance(model, SingleModel)
        steps = model.config.model_dump(
            include={"preprocessing", "outputs", "convention"}, exclude_defaults=True
        )
        if not program:  # A program has these steps inside, and a server must not repeat them.
            described["bare_weights"] = steps
        described |= model.config.model_dump(include={"serving"}, exclude_none=True)
        model.serving = None  # The server does that, before it calls the program.
        _write_weights(model, saved, folder, steps)

    if rule:
        assert isinstance(model, SingleModel)
        _check_abstention(model, saved, rule)
        exported_rule = rule
        if program:
            exported_rule = show_outputs(model, rule, others=False)
        described["abstention"] = exported_rule.model_dump(include={"answer", "below", "output"})

    if program and not _is_random(model):
        if isinstance(model, SingleModel):
            model.gives = "served"
        _write_programs(model, folder, _notes(model, saved, rule), onnx=onnx)
    write_json(folder / DESCRIPTION, described)


def export_model(path: Path, output: Path, *, program: bool = True, onnx: bool = True) -> bool:
    """Export the model at `path` to the new folder `output`, and return whether the model is random.

    A random model gets a program for each member, since a single program would always make the same draw.
    """
    with new_folder(output, path) as folder:
        model = load_model(path)
        for parameter in model.parameters():
            parameter.requires_grad_(False)
        _write(model, path, folder, program=program, onnx=onnx, rule=abstention_of(path))
    return _is_random(model)
