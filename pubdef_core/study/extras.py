"""The optional packages that some models need."""

from collections.abc import Iterable
from importlib.util import find_spec

from pubdef_core.errors import PubDefError
from pubdef_core.study.models import ModelSpec

INSTALL = {
    "robustbench": "pip install --no-deps robustbench && pip install torchdiffeq geotorch gdown",
    "open_clip": "pip install 'pubdef[clip]'",
    "onnxruntime": "pip install 'pubdef[onnx]'",
}


def require_packages(models: Iterable[ModelSpec]) -> None:
    for spec in models:
        origins = spec.robustbench, spec.clip, spec.answers_only and spec.file
        for (package, command), name in zip(INSTALL.items(), origins, strict=True):
            if name and not find_spec(package):
                raise PubDefError(f"The model {name} needs a package that is missing. Run: {command}")
