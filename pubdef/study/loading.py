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
            problem = "this value does not fit its tag"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


def ready_studies() -> list[str]:
    return sorted(file.stem for file in STUDIES.glob("*.yaml") if file.stem not in _NOT_STUDIES)


def find_study(name: str, start: Path) -> Path:
    """Return the file of the ready study with this name, or else the one at this path from `start`."""
    if name in ready_studies():
        return STUDIES / f"{name}.yaml"
    path = start / Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    problem = f"There is no study file {path}."
    if not path.suffix:
        problem += f" Nor is '{name}' a ready study. {suggest(name, ready_studies())}"
    raise PubDefError(problem)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """Refuse a key that appears twice, of which plain YAML would silently keep the last."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def _check_nodes(root: yaml.Node | None, file: Path) -> None:
    """Check the limits before any value is built. Aliases can make a short file huge, or hold itself."""
    stack = [(root, 0)]
    values = 0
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
    """Word a syntax error, as the text that follows the file's name."""
    line = ""
    if error.problem_mark:
        line = f", line {error.problem_mark.line + 1}"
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
    path = text
    if is_function:
        path = text.rpartition(":")[0]
        if not path.endswith(".py"):
            return text
    ending = text.removeprefix(path)
    try:
        return f"{(start / Path(path).expanduser()).resolve()}{ending}"
    except (RuntimeError, ValueError) as error:
        raise KeyProblem(key.strip("."), f"{text!r} is not a usable path: {error}") from None


def saved_folder(name: str, start: Path) -> str:
    """Return the whole path of the folder that a hub's model was saved to. Other names stay as they are."""
    folder = start / os.path.expanduser(name.removeprefix("local-dir:"))  # noqa: PTH111
    looks_like_path = name.startswith(("local-dir:", ".", "~"))
    if looks_like_path or (os.path.isdir(folder) and any(folder.glob("*config.json"))):  # noqa: PTH112
        return os.path.realpath(folder)
    return name


def _from_catalogue(entry: dict[str, Any], key: str) -> dict[str, Any]:
    """Put the keys of the model that `catalogue` names under the entry's own."""
    own = dict(entry)
    name = own.pop("catalogue")
    entries = catalogue.entries()
    if name not in entries:
        raise KeyProblem(key.strip("."), f"'{name}' is not in the catalogue. {suggest(name, entries)}")
    listed = entries[name]
    is_source = key.startswith(".sources.") and ".init" not in key
    if not is_source:
        listed = _without(listed, ("group", "skip", "only"))
    return listed | own


def _without(mapping: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _expand(value: Any, start: Path, key: str) -> Any:
    """Anchor the paths in a value, and look up its catalogue names. `key` is its place, as `.data.npz`."""
    if isinstance(value, list):
        return [_expand(item, start, key) for item in value]
    if isinstance(value, str) and key.endswith((".tune.loss", ".tune.architecture")):
        return _anchor(key, value, start)
    if isinstance(value, str) and key.endswith((".timm", ".huggingface")):
        return saved_folder(value, start)
    if not isinstance(value, dict) or key.endswith(".options"):
        return value
    expanded = {}
    for name, item in value.items():
        names_file = name in _PATH_KEYS or name in _FUNCTION_KEYS or key == ".imported"
        if names_file and isinstance(item, str):
            expanded[name] = _anchor(f"{key}.{name}", item, start)
        else:
            expanded[name] = _expand(item, start, f"{key}.{name}")
    if isinstance(expanded.get("catalogue"), str):
        return _from_catalogue(expanded, key)
    return expanded


def _overlay(base: Any, over: Any) -> Any:
    """Lay one value over another. Mappings merge unless they say `replace: true`. `null` removes a key."""
    if not isinstance(over, dict):
        return over
    merged = {}
    if isinstance(base, dict) and over.get("replace") is not True:
        merged = dict(base)
    for key, value in over.items():
        if key == "replace" and isinstance(value, bool):
            continue
        marks_trained_source = key == "train" and key not in merged  # It may be a bare `train:`.
        if value is None and not marks_trained_source:
            merged.pop(key, None)
        else:
            merged[key] = _overlay(merged.get(key), value)
    return merged


def _read(file: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Read a study's keys, laid over those of the study that it extends. `chain` holds its descendants."""
    if file in chain:
        raise PubDefError(f"extends: {file} extends itself.")
    values = _expand(_parse(file), file.parent, "")
    parent = values.pop("extends", None)
    base = {}
    if parent is not None:
        base = _read(find_study(str(parent), file.parent), (*chain, file))
    if parent in ready_studies():
        base.pop("twins", None)  # They name defenses that the new study may remove or change.
    data = values.get("data")
    names_other_images = isinstance(data, dict) and data.keys() & _DATA_ORIGINS
    if names_other_images and isinstance(base.get("data"), dict):
        base["data"] = _without(base["data"], _DATA_ORIGINS + _PATH_KEYS)  # The parent's sizes stay.
    return dict(_overlay(base, values))


def load_study(file: Path) -> Study:
    """Read and validate a study's file. An error names the file and the key."""
    try:
        return validate(Study, _read(file))
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None
