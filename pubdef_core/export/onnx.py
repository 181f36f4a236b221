"""A torch.export program as one ONNX file."""

from collections.abc import Mapping
from pathlib import Path

import torch


def write_onnx(program: torch.export.ExportedProgram, file: Path, notes: Mapping[str, str]) -> None:
    converted = torch.onnx.export(program, input_names=["images"], output_names=["logits"], verbose=False)
    assert converted is not None
    converted.model.metadata_props.update(notes)
    converted.save(file, external_data=False)
