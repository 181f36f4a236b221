"""From a study's name or file to a validated Study."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from pubdef.locations import STUDIES
from pubdef.study import catalogue
from pubdef.study.schema import Study
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.validation import KeyProblem, validate

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
"""After aliases are expanded. The paper's studies hold a few hundred."""
MAX_DEPTH = 20
_DECIMAL = r"[-+]?(0|[1-9][0-9_]{0,99})"
_PATH_KEYS = ("npz", "folder", "root", "labels", "weights", "factory", "file", "predict")
_FUNCTION_KEYS = ("factory", "predict", "preprocess", "function", "loss", "architecture")
_DATA_ORIGINS = ("name", "npz", "folder", "function")
_NOT_STUDIES = ("backbones", "catalogue", "published")


class _Loader(yaml.SafeLoader):
    """Keeps as text what YAML 1.1 would take for a date, or for a number in a base other than ten."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode):
            kind = node.tag.rpartition(":")[2]
            if kind == "timestamp" or (kind == "int" and not re.fullmatch(_DECIMAL, node.value)):
                return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            raise yaml.MarkedYAMLError(
                problem="this value does not fit its tag", problem_mark=node.start_mark
            ) from None


def ready_studies() -> list[str]:
    return sorted(file.stem for file in STUDIES.glob("*.yaml") if file.stem not in _NOT_STUDIES)


def find_study(name: str, start: Path) -> Path:
    """A bare word names a ready study. Anything else is a path from `start`."""
    if name in ready_studies():
        return STUDIES / f"{name}.yaml"
    path = start / Path(name).expanduser()
    if not path.is_file():
        hint = "" if path.suffix else f" As a ready study: {suggest(name, ready_studies())}"
        raise PubDefError(f"There is no study file {path}.{hint}")
    return path.resolve()


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """Plain YAML would silently keep the last."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def _check_nodes(root: yaml.Node | None, file: Path) -> None:
    """Before anything is built or merged: aliases let a short file expand without bound, or hold itself."""
    stack, values = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        values += 1
        if values > MAX_VALUES:
            raise PubDefError(f"{file} expands past the limit of {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            stack += [(child, depth + 1) for pair in node.value for child in pair]


def _describe(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """What follows the file's name in a message about its syntax."""
    line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    hint = ""
    if "'\\t'" in str(error.problem):
        hint = " Indent with spaces, not tabs."
    elif "\N{NO-BREAK SPACE}".encode() in content:
        hint = " The file has no-break spaces, as text copied from a web page does. Use plain ones."
    return f"{line}: {', '.join(filter(None, (error.context, error.problem)))}.{hint}"


def _parse(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise PubDefError(f"{file} is larger than the limit of {MAX_BYTES // 1024} KiB for a study.")
    content = file.read_bytes()
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        _check_nodes(root, file)
        values = root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise PubDefError(f"{file}{_describe(error, content)}") from None
    except yaml.YAMLError:
        raise PubDefError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise PubDefError(f"{file} is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    if not isinstance(values, dict):
        raise PubDefError(f"{file} must be a mapping with the keys data, sources and defenses.")
    return values


def _anchor(key: str, text: str, start: Path) -> str:
    """Make a relative path start at the study file. URLs and `package.module:function` stay as they are."""
    if re.match(r"https?://", text):
        return text
    is_function = key.rpartition(".")[2] in _FUNCTION_KEYS and not key.startswith(".imported.")
    path, colon, function = text.rpartition(":") if is_function else (text, "", "")
    if is_function and not path.endswith(".py"):
        return text
    try:
        return f"{(start / Path(path).expanduser()).resolve()}{colon}{function}"
    except (RuntimeError, ValueError) as error:
        raise KeyProblem(key.strip("."), f"{text!r} is not a usable path: {error}") from None


def saved_folder(name: str, start: Path) -> str:
    """The whole path of the folder that a hub's model was saved to. Any other name stays as it is."""
    folder = start / os.path.expanduser(name.removeprefix("local-dir:"))  # noqa: PTH111
    is_folder = name.startswith(("local-dir:", ".", "~")) or (
        os.path.isdir(folder) and any(folder.glob("*config.json"))  # noqa: PTH112
    )
    return os.path.realpath(folder) if is_folder else name


def _expand(value: Any, start: Path, key: str) -> Any:
    """Anchor paths, and put each catalogue entry's keys in the place of its name."""
    if isinstance(value, list):
        return [_expand(item, start, key) for item in value]
    if isinstance(value, str) and key.endswith((".tune.loss", ".tune.architecture")):
        return _anchor(key, value, start)
    if isinstance(value, str) and key.endswith((".timm", ".huggingface")):
        return saved_folder(value, start)
    if not isinstance(value, dict) or key.endswith(".options"):
        return value
    expanded = {
        name: _anchor(f"{key}.{name}", item, start)
        if (name in _PATH_KEYS + _FUNCTION_KEYS or key == ".imported") and isinstance(item, str)
        else _expand(item, start, f"{key}.{name}")
        for name, item in value.items()
    }
    if not isinstance(name := expanded.get("catalogue"), str):
        return expanded
    if name not in (entries := catalogue.entries()):
        raise KeyProblem(key.strip("."), f"'{name}' is not in the catalogue. {suggest(name, entries)}")
    del expanded["catalogue"]
    as_source = key.startswith(".sources.") and key.count(".init") == 0
    return {
        k: v for k, v in entries[name].items() if as_source or k not in ("group", "skip", "only")
    } | expanded


def _overlay(base: Any, over: Any) -> Any:
    """Mappings merge key by key unless they say `replace: true`. `null` removes a key."""
    if not isinstance(over, dict):
        return over
    merged = dict(base) if isinstance(base, dict) and over.get("replace") is not True else {}
    for key, value in over.items():
        if value is None and (key in merged or key != "train"):
            merged.pop(key, None)
        elif key != "replace" or not isinstance(value, bool):
            merged[key] = _overlay(merged.get(key), value)
    return merged


def _read(file: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    if file in chain:
        raise PubDefError(f"extends: {file} extends itself.")
    values = _expand(_parse(file), file.parent, "")
    parent = values.pop("extends", None)
    base = {} if parent is None else _read(find_study(str(parent), file.parent), (*chain, file))
    if parent in ready_studies():
        base.pop("twins", None)  # They name defenses that the new study may remove or change.
    data, inherited = values.get("data"), base.get("data")
    if isinstance(data, dict) and isinstance(inherited, dict) and data.keys() & _DATA_ORIGINS:
        # Other images take the place of the parent's; its sizes stay.
        base["data"] = {k: v for k, v in inherited.items() if k not in _DATA_ORIGINS + _PATH_KEYS}
    return dict(_overlay(base, values))


def load_study(file: Path) -> Study:
    try:
        return validate(Study, _read(file))
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None
