"""Removes what libraries record of where a model came from: lines of its code, and paths on its machine."""

from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import torch

_NEEDED = ("val", "tensor_meta", "unbacked_bindings")
"""What a graph's node says of the shape and type of its value."""
_LABELS = ("id2label", "label2id", "label_names", "label_descriptions")
"""A class's name may look like a path, as Open Images' /m/01yrx does."""
_ORIGINS = ("_name_or_path", "name_or_path", "file", "cache_dir", "auto_map", "token", "use_auth_token")


def clear_program(program: torch.export.ExportedProgram) -> None:
    """Remove the source lines that each node quotes, also in the subgraphs of branches and `no_grad`."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta = {key: value for key, value in node.meta.items() if key in _NEEDED}


def clear_onnx(program: torch.onnx.ONNXProgram) -> None:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    ClearMetadataAndDocStringPass()(program.model)


def _is_path(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()


def without_origins(settings: Any) -> Any:
    """A library's JSON settings, without the places that the model was loaded from or trained in."""
    if isinstance(settings, list):
        return [without_origins(item) for item in settings if not _is_path(item)]
    if not isinstance(settings, dict):
        return settings
    kept = {}
    for key, value in settings.items():
        if key in _LABELS:
            kept[key] = value
        elif key not in _ORIGINS and not _is_path(value):
            kept[key] = without_origins(value)
    return kept
