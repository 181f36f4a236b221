"""The optional packages that some models and attacks need."""

import ast
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import cache_folder
from pubdef.transfers import INSTALL_GDOWN, has_gdown
from pubdef_core.errors import PubDefError

INSTALL = {
    # Forced, because torchattacks' wheel writes an old copy over the same folder.
    "robustbench": "pip install --no-deps --force-reinstall robustbench && "
    f"{INSTALL_GDOWN} torchdiffeq geotorch",
    "torchdiffeq": "pip install torchdiffeq geotorch",
    "geotorch": "pip install torchdiffeq geotorch",
    "open_clip": "pip install 'pubdef[clip]'",
    "onnxruntime": "pip install 'pubdef[onnx]'",
}


class MissingPackageError(PubDefError):
    """A package is absent or too old, and `command` installs it."""

    def __init__(self, problem: str, command: str) -> None:
        super().__init__(f"{problem} Run: {command}")
        self.command = command


def require_package(package: str, user: str) -> None:
    if not find_spec(package):
        raise MissingPackageError(f"{user} needs a package that is missing.", INSTALL[package])


def huyvnphan_archive() -> Path:
    return cache_folder() / "huyvnphan" / "state_dicts.zip"


def _require_gdown(user: str) -> None:
    if not has_gdown():
        raise MissingPackageError(f"{user} needs a package that is missing or too old.", INSTALL_GDOWN)


@cache
def _constants(file: Path) -> set[str]:
    """The literals of a Python file, in lower case. A text search would also find commented-out models."""
    nodes = ast.walk(ast.parse(file.read_bytes()))
    return {str(node.value).lower() for node in nodes if isinstance(node, ast.Constant)}


def zoo_lists(folder: Path, name: str) -> bool:
    """Whether the RobustBench in `folder` has `[dataset/][threat/]ID`. Importing it would import torch."""
    *within, identifier = name.lower().split("/")
    files = list(folder.glob("model_zoo/*.py"))
    if len(within) == 2:
        files = [file for file in files if file.stem == within[0]]
    return any(identifier in _constants(file) for file in files)


def _require_robustbench(name: str) -> None:
    user = f"The model {name}"
    require_package("robustbench", user)
    package = find_spec("robustbench")
    assert package
    folders = package.submodule_search_locations or []
    if not any(zoo_lists(Path(folder), name) for folder in folders):
        raise MissingPackageError(
            f"The installed RobustBench does not list {name}. Check the name. If it is right, the package "
            "is too old, as the copy that comes with torchattacks is.",
            INSTALL["robustbench"],
        )
    # It imports these, and is installed without its requirements.
    require_package("torchdiffeq", user)
    require_package("geotorch", user)
    _require_gdown(user)


def require_packages(models: Iterable[ModelSpec]) -> None:
    """Stop, with the command that installs it, if one of these models needs a package that is missing."""
    for spec in models:
        if spec.robustbench:
            _require_robustbench(spec.robustbench)
        if spec.huyvnphan and not spec.weights and not huyvnphan_archive().exists():
            _require_gdown(f"The model {spec.huyvnphan}")
        if spec.clip:
            require_package("open_clip", f"The model {spec.clip}")
        if spec.file and spec.answers_only:
            require_package("onnxruntime", f"The model {spec.file}")
