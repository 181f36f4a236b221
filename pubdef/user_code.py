"""Imports and runs a user's Python files. Two models may each have a `nets.py`, and they never clash."""

import importlib
import importlib.util
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any
from unittest.mock import patch

from pubdef.locations import package_root
from pubdef_core.devices import is_out_of_memory
from pubdef_core.errors import PubDefError

_OURS = ("pubdef", "pubdef_core", "workflow_scripts")


def _place(module: ModuleType) -> Path | None:
    """The module's file, or a namespace package's first folder."""
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    if isinstance(place, str):
        return Path(place)
    return None


def _is_library(name: str) -> bool:
    place = _place(sys.modules[name])
    installed = place is None or not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return installed or name in sys.stdlib_module_names or name in (*_OURS, "__main__")


def _rename(name: str, tag: str) -> None:
    """Move a module to a unique name. pickle and torch.compile must still find it by its classes' name."""
    module = sys.modules.pop(name)
    unique = f"{name.replace('.', '_')}_{tag}"
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == name:
            value.__module__ = unique
    module.__name__ = unique
    sys.modules[unique] = module


def _top_package(name: str) -> str:
    return name.partition(".")[0]


def _imported_from(folders: list[Path], names: set[str]) -> dict[str, Path]:
    """Those of these modules that were imported from `folders`, with their places."""
    found = {}
    for name in names:
        top = _top_package(name)
        place = _place(sys.modules[name])
        homes = [folder / f"{top}{suffix}" for folder in folders for suffix in ("", ".py")]
        if place and top not in _OURS and any(map(place.is_relative_to, homes)):
            found[name] = place
    return found


@contextmanager
def _importing_from(folders: list[Path]) -> Iterator[list[Path]]:
    """Let the block import from `folders`, and then free the names that it used.

    Yields a list that, after the block, holds the files that were imported from there.
    """
    offered = {path.name.removesuffix(".py") for folder in folders for path in folder.iterdir()}
    clashing = {name for name in offered if name in sys.modules and not _is_library(name)}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if _top_package(name) in clashing}
    before = set(sys.modules)
    tag = secrets.token_hex(4)
    files: list[Path] = []
    importlib.invalidate_caches()
    with patch("sys.path", [*map(str, folders), *sys.path]), patch("sys.dont_write_bytecode", True):
        try:
            yield files
        finally:
            new = {name for name in set(sys.modules) - before if _top_package(name) in offered}
            for name, place in _imported_from(folders, new).items():
                if place.is_file():
                    files.append(place)
                _rename(name, tag)
            sys.modules.update(hidden)


def _import_file(file: Path) -> ModuleType:
    root = package_root(file)
    if root != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    spec = importlib.util.spec_from_file_location(f"pubdef_model_{secrets.token_hex(4)}", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def parse(name: str) -> tuple[Path | str, str]:
    """Split `FILE.py:FUNCTION` or `PACKAGE.MODULE:FUNCTION`. A file becomes an absolute Path."""
    origin, _, function = name.rpartition(":")
    if origin.endswith(".py"):
        return Path(origin).absolute(), function
    return origin, function


@contextmanager
def blaming(action: str) -> Iterator[None]:
    """Turn any error in the block into a PubDefError that says "`action` failed"."""
    try:
        yield
    except PubDefError:
        raise
    except (Exception, SystemExit) as error:  # It is someone else's code.
        raise PubDefError(f"{action} failed: {type(error).__name__}: {error}") from error


@contextmanager
def imported(origin: Path | str, function: str) -> Iterator[tuple[Callable[..., Any], list[Path]]]:
    """Import a function from a file or an installed module, and yield it with a list.

    Within the block it may import the files beside its own. After the block, the list holds those files.
    """
    with ExitStack() as stack:
        with blaming(f"Importing {function} of {origin}"):
            if isinstance(origin, Path):
                files = stack.enter_context(_importing_from([origin.parent, package_root(origin)]))
                module = _import_file(origin)
            else:
                files = stack.enter_context(_importing_from([]))
                module = importlib.import_module(origin)
        found = getattr(module, function, None)
        if not callable(found):
            raise PubDefError(f"{origin} has no function or class '{function}'.")
        yield found, files


@cache
def own_function(name: str) -> Callable[..., Any]:
    """Import a user's attack, loss or preprocessing. Its errors then name it, and their line in its file."""
    origin, function = parse(name)
    if isinstance(origin, Path) and not origin.is_file():
        raise PubDefError(f"There is no file {origin}.")
    with imported(origin, function) as (found, _):
        pass

    @wraps(found)
    def blamed(*arguments: Any, **options: Any) -> Any:
        try:
            return found(*arguments, **options)
        except (Exception, SystemExit) as error:  # It is someone else's code.
            if is_out_of_memory(error):
                raise
            place = str(origin)
            for frame in extract_tb(error.__traceback__):
                if frame.filename == str(origin):
                    place = f"{origin}, line {frame.lineno}"
            raise PubDefError(f"{function} failed in {place}: {type(error).__name__}: {error}") from error

    return blamed
