"""The optional packages that some models and attacks need."""

from collections.abc import Iterable
from importlib.util import find_spec

from pubdef_core.errors import PubDefError
from pubdef_core.study.models import ModelSpec

INSTALL = {
    "robustbench": "pip install --no-deps robustbench && pip install torchdiffeq geotorch gdown",
    "open_clip": "pip install 'pubdef[clip]'",
    "onnxruntime": "pip install 'pubdef[onnx]'",
    "pyautoattack": "pip install 'pubdef[autoattack]'",
}


def require_package(package: str, user: str) -> None:
    if not find_spec(package):
        raise PubDefError(f"{user} needs a package that is missing. Run: {INSTALL[package]}")


def require_packages(models: Iterable[ModelSpec]) -> None:
    for spec in models:
        origins = spec.robustbench, spec.clip, spec.answers_only and spec.file
        for package, name in zip(("robustbench", "open_clip", "onnxruntime"), origins, strict=True):
            if name:
                require_package(package, f"The model {name}")
