"""From a study's name or file to a validated Study."""

import re
from pathlib import Path
from typing import Any

import yaml

from pubdef_core.errors import PubDefError, suggest
from pubdef_core.locations import STUDIES
from pubdef_core.study import catalogue
from pubdef_core.study.messages import KeyProblem, validate
from pubdef_core.study.schema import Study

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
"""After aliases are expanded. The paper's studies hold a few hundred."""
MAX_DEPTH = 20
_PATH_KEYS = ("npz", "folder", "root", "labels", "weights", "factory")
_NOT_STUDIES = ("catalogue", "published")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which plain YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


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


def _check_extent(root: yaml.Node | None, file: Path) -> None:
    """Aliases let a short file expand without bound, or hold itself."""
    stack, values = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise PubDefError(
                f"{file} expands past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            stack += [(child, depth + 1) for pair in node.value for child in pair]


def _parse(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise PubDefError(f"{file} is larger than the limit of {MAX_BYTES // 1024} KiB for a study.")
    try:
        loader = _Loader(file.read_bytes())
        root = loader.get_single_node()
        _check_extent(root, file)
        values = root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise PubDefError(f"{file}{line}: {error.problem}.{hint}") from None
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
    if key == "factory":
        file, colon, function = text.rpartition(":")
        return f"{_anchor('', file, start)}:{function}" if colon and file.endswith(".py") else text
    return str((start / Path(text).expanduser()).resolve())


def _expand(value: Any, start: Path, key: str) -> Any:
    """Anchor paths, and put each catalogue entry's keys in the place of its name."""
    if isinstance(value, list):
        return [_expand(item, start, key) for item in value]
    if not isinstance(value, dict):
        return value
    expanded = {
        name: _anchor(name, item, start)
        if name in _PATH_KEYS and isinstance(item, str)
        else _expand(item, start, f"{key}.{name}")
        for name, item in value.items()
    }
    if not isinstance(name := expanded.get("catalogue"), str):
        return expanded
    if name not in (entries := catalogue.entries()):
        raise KeyProblem(key.strip("."), f"'{name}' is not in the catalogue. {suggest(name, entries)}")
    del expanded["catalogue"]
    as_source = key.startswith(".sources.") and key.count(".init") == 0
    return {k: v for k, v in entries[name].items() if as_source or k not in ("group", "skip")} | expanded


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
    if isinstance(data := values.get("data"), dict) and data.keys() & {"name", "npz", "folder"}:
        # Other images take the place of the parent's; its sizes stay.
        base["data"] = {k: v for k, v in base.get("data", {}).items() if k not in ("name", *_PATH_KEYS)}
    return dict(_overlay(base, values))


def load_study(file: Path) -> Study:
    try:
        return validate(Study, _read(file))
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None
