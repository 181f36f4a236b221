"""Checks that a torch.export archive holds a graph of tensor operations, and nothing that would run as code.

`torch.export.load` unpickles some members, evaluates sizes as Python, loads compiled libraries, and writes
names into the source of a function. So whatever is not known to be plain is refused.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from pubdef_core.errors import PubDefError

_MEMBER = re.compile(
    r"(archive_format|archive_version|byteorder|version|\.data/version|\.data/serialization_id)"
    r"|(extra|extra_files)/[\w.-]+|data/(weights/weight|constants/tensor)_\d+"
    r"|(models/|data/(weights|constants|sample_inputs)/|serialized_)[a-z_]+\.(json|pt)"
)
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed|torchvision)\.(?!from_file|save|_print)\w+\.[^\W_]\w*"
    r"|torch\.ops\.higher_order\.(cond|wrap_with_set_grad_enabled|wrap_with_autocast|map_impl|scan|while_loop)"
    r"|_operator\.(?!call|attrgetter|methodcaller|itemgetter)[a-z]+_?|torch\.sym_[a-z]+|math\.[a-z]+"
)
_ARITHMETIC = re.compile(
    r"(?:'[a-z]+\d+'|'?-?[\d.]+(?:e[-+]?\d+)?'?(?![\w.])|\b(?:[A-Z][A-Za-z]*|[a-z]+\d+|floor|ceiling)\b"
    r"|\b[a-z]+=|[-+*/<>(), ])*+"
)
_NAME = re.compile(r"(?!__enum__|collections\.defaultdict)[\w.+-]*")
_STRINGS = {
    "target": _OPERATOR,
    "as_operator": _OPERATOR,
    "expr_str": _ARITHMETIC,
    "path_name": re.compile(r"(weight|tensor)_\d+"),
}
_INERT = ("metadata", "as_string", "as_strings", "guards_code", "torch_version")
"""These are only ever text. Guards are code, which `module(check_guards=False)` leaves alone."""
_NESTED = ("in_spec", "out_spec", "context")


def _check_value(key: str, value: Any) -> None:
    """Raise ValueError if this JSON value, or one inside it, has text that its `key` does not allow."""
    if key == "use_pickle" and value:
        raise ValueError("a pickled weight")
    if key in _INERT:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            _check_value("name", name)
            _check_value(name, item)
    elif isinstance(value, list):
        for item in value:
            _check_value(key, item)
    elif isinstance(value, str) and key in _NESTED and value.startswith(("[", "{", '"')):
        _check_value(key, json.loads(value))
    elif isinstance(value, str) and not _STRINGS.get(key, _NAME).fullmatch(value):
        raise ValueError(f"the {key} {value[:60]!r}")


def _check_member(name: str, content: bytes) -> None:
    """Raise ValueError unless this file of the archive is known to be harmless."""
    if not _MEMBER.fullmatch(name):
        name = name.partition("/")[2]  # Without the archive's top folder.
    if not _MEMBER.fullmatch(name):
        raise ValueError(f"the member {name!r}")
    if name.startswith("extra"):
        return
    if name.endswith(".json") or name.startswith("models/"):
        _check_value("", json.loads(content))
    elif name.endswith(".pt") and content:
        try:
            torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception:  # A pickle can raise nearly anything.
            raise ValueError(f"a pickle, {name}") from None


def copy_checked(file: Path, copy: Path) -> None:
    """Copy the archive, or stop if it could run code.

    The copy is written from the members that were checked, so torch's zip reader can find no others.
    """
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(copy, "w") as written:
        for name in dict.fromkeys(name for name in archive.namelist() if not name.endswith("/")):
            try:
                content = archive.read(name)
                _check_member(name, content)
            except ValueError as error:
                raise PubDefError(
                    f"It holds more than a network ({error}), so opening it could run code. "
                    "If you trust the file, set 'trust_pickle: true'.",
                    keys=["trust_pickle"],
                ) from None
            written.writestr(zipfile.ZipInfo(name), content)
