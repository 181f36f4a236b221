"""Running a user's Python files, so that two models' files of one name never meet."""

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
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return Path(place) if isinstance(place, str) else None


def _is_library(name: str) -> bool:
    place = _place(sys.modules[name])
    installed = place is None or not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return installed or name in sys.stdlib_module_names or name in (*_OURS, "__main__")


def _rename(name: str, tag: str) -> None:
    """pickle and torch.compile look a class's module up by name, so it keeps one that is its alone."""
    module, unique = sys.modules.pop(name), f"{name.replace('.', '_')}_{tag}"
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == name:
            value.__module__ = unique
    module.__name__, sys.modules[unique] = unique, module


@contextmanager
def _importing_from(folders: list[Path]) -> Iterator[list[Path]]:
    """Yields a list that, after the block, holds the files that were imported from `folders`."""
    offered = {path.name.removesuffix(".py") for folder in folders for path in folder.iterdir()}
    clashing = {name for name in offered if name in sys.modules and not _is_library(name)}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in clashing}
    before, tag = set(sys.modules), secrets.token_hex(4)
    files: list[Path] = []
    importlib.invalidate_caches()
    with patch("sys.path", [*map(str, folders), *sys.path]), patch("sys.dont_write_bytecode", True):
        try:
            yield files
        finally:
            new = {name: name.split(".")[0] for name in set(sys.modules) - before}
            places = {name: _place(sys.modules[name]) for name, top in new.items() if top in offered}
            for name, place in places.items():
                homes = [folder / f"{new[name]}{suffix}" for folder in folders for suffix in ("", ".py")]
                if place and new[name] not in _OURS and any(map(place.is_relative_to, homes)):
                    files += [place] if place.is_file() else []
                    _rename(name, tag)
            sys.modules.update(hidden)


def _import_file(file: Path) -> ModuleType:
    if (root := package_root(file)) != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    spec = importlib.util.spec_from_file_location(f"pubdef_model_{secrets.token_hex(4)}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse(name: str) -> tuple[Path | str, str]:
    """From `FILE.py:FUNCTION` or `PACKAGE.MODULE:FUNCTION` to its origin and its function."""
    origin, _, function = name.rpartition(":")
    return Path(origin).absolute() if origin.endswith(".py") else origin, function


@contextmanager
def blaming(action: str) -> Iterator[None]:
    try:
        yield
    except PubDefError:
        raise
    except (Exception, SystemExit) as error:  # It is someone else's code.
        raise PubDefError(f"{action} failed: {type(error).__name__}: {error}") from error


@contextmanager
def imported(origin: Path | str, function: str) -> Iterator[tuple[Callable[..., Any], list[Path]]]:
    """Yields a function of a file or of an installed module, which in the block may import files beside it.

    After the block, the list holds those files.
    """
    with ExitStack() as stack:
        with blaming(f"Importing {function} of {origin}"):
            folders = [origin.parent, package_root(origin)] if isinstance(origin, Path) else []
            files = stack.enter_context(_importing_from(folders))
            module = _import_file(origin) if isinstance(origin, Path) else importlib.import_module(origin)
        if not callable(found := getattr(module, function, None)):
            raise PubDefError(f"{origin} has no function or class '{function}'.")
        yield found, files


@cache
def own_function(name: str) -> Callable[..., Any]:
    """A user's attack, loss or preprocessing. What it raises names it, and the line of theirs that raised."""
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
            lines = [
                frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(origin)
            ]
            place = f"{origin}, line {lines[-1]}" if lines else origin
            raise PubDefError(f"{function} failed in {place}: {type(error).__name__}: {error}") from error

    return blamed
