"""The files of a user's own that a Python file imports, found without running it."""

import ast
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from pathlib import Path

from pubdef.locations import package_root

_IMPORTING = {"__import__", "import_module", "spec_from_file_location", "run_path", "run_module"}
"""These take a module's name as text, so any file may be meant."""


def parsed(file: Path) -> ast.Module:
    """Parse a file. If it is not valid Python, return an empty module, and leave the error to its job."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def spelled(node: ast.AST) -> Iterator[str]:
    """Yield every name in the code: of variables, attributes, definitions, keywords and imports."""
    for part in ast.walk(node):
        for field in ("id", "attr", "name", "arg", "module"):
            name = getattr(part, field, None)
            if isinstance(name, str):
                yield from name.split(".")


def _on_the_way(folder: Path, dotted: str) -> Iterator[Path]:
    """Yield the files that importing `dotted` from `folder` may run. A `*` stands for a whole package."""
    for part in filter(None, dotted.split(".")):
        if part == "*":
            yield from folder.glob("*.py")
        yield from (folder / f"{part}{suffix}" for suffix in all_suffixes())
        folder /= part
        yield folder / "__init__.py"


def _candidates(file: Path, folders: list[Path]) -> Iterator[Path]:
    """Yield every path that the file's imports may refer to, starting from any of `folders`."""
    tree = parsed(file)
    if _IMPORTING.intersection(spelled(tree)):
        packages = [init.parent for init in file.parent.glob("*/__init__.py")]
        yield from file.parent.glob("*.py")
        yield from (module for package in packages for module in package.rglob("*.py"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
            starts = folders
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            starts = folders
            if node.level:  # A relative import.
                starts = list(file.parents[node.level - 1 : node.level])
        else:
            continue
        for start in starts:
            for name in names:
                yield from _on_the_way(start, name)


def imported_files(file: Path) -> set[Path]:
    """Find the files that `file` imports, at any remove. It is among them only if one of them imports it."""
    root = package_root(file)
    folders = [file.parent, root]
    package = ".".join(file.parent.relative_to(root).parts)
    found = set(filter(Path.is_file, _on_the_way(root, package)))
    unread = [file, *found]
    while unread:
        new = set(filter(Path.is_file, _candidates(unread.pop(), folders))) - found
        found |= new
        unread += new
    return found
