"""Cuts a user's Python files down to the statements that a factory needs.

Names are followed by their spelling alone, across all the files, so a doubtful statement is kept.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

_MAY_TAKE_SECRETS = {
    *("base64", "ftplib", "hashlib", "hmac", "http", "imaplib", "poplib", "smtplib"),
    *("socket", "sqlite3", "ssl", "subprocess", "urllib", "xmlrpc", "zipfile"),
}
NETWORK_LIBRARIES = {
    *("torch", "torchvision", "timm", "transformers", "safetensors", "open_clip", "peft", "einops"),
    *("lightning", "pytorch_lightning", "torchmetrics", "kornia", "monai", "numpy", "scipy", "PIL", "cv2"),
    *("yaml", "typing_extensions", "pubdef", "pubdef_core"),
    *(sys.stdlib_module_names - _MAY_TAKE_SECRETS),
}
"""The libraries that build networks. Any other may be a service's client, which may be given a password."""
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def texts(node: ast.AST) -> list[str]:
    """The non-empty string and bytes literals in the node."""
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [str(value) for value in constants if isinstance(value, str | bytes) and value]


def names_read(node: ast.AST) -> set[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _mentions(node: ast.AST) -> set[str]:
    """Every name that the node may refer to. Words in strings count, as `getattr` may look them up."""
    attributes = {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)}
    return names_read(node) | attributes | set(re.findall(r"\w+", " ".join(texts(node))))


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """The node and its descendants, without the bodies of functions and classes."""
    yield node
    if not isinstance(node, Definition | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _run_on_import(child)


def _names_bound(statement: ast.stmt) -> set[str]:
    names = set()
    for node in _run_on_import(statement):
        if isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
    return names


def _acts(node: ast.AST) -> bool:
    """Whether the node may have a side effect, beyond giving a name a value."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Call | ast.Import | ast.ImportFrom)


class _WithoutAsides(ast.NodeTransformer):
    """Drops docstrings, and the block that only runs when the file is a script. Parsing drops comments."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if isinstance(node.value, ast.Constant):
            return ast.Pass()
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__"):
            return node.orelse or ast.Pass()
        return node


class Excerpt:
    """The top-level statements that `function` needs, which are in `kept`.

    `sources` holds the bytes of each file, by its path from the folder that it is imported from.
    """

    def __init__(self, sources: Mapping[Path, bytes], function: str) -> None:
        self._trees = {file: _WithoutAsides().visit(ast.parse(code)) for file, code in sources.items()}
        self._statements: list[ast.stmt] = [s for tree in self._trees.values() for s in tree.body]
        self._defined = {name for statement in self._statements for name in _names_bound(statement)}
        self._text_names = {
            name
            for statement in self._statements
            if isinstance(statement, ast.Assign | ast.AnnAssign) and texts(statement)
            for name in _names_bound(statement)
        }
        self._aliases: list[tuple[str, str]] = []
        """Each name that an import gives, with the name that it has where it is defined."""
        self._clients: dict[str, str] = {}
        """The library of each name that comes neither from the files nor from `NETWORK_LIBRARIES`."""
        self._read_imports({part.removesuffix(".py") for file in sources for part in file.parts})
        self.kept = self._needed_by(function)

    def _read_imports(self, own: set[str]) -> None:
        for node in (node for tree in self._trees.values() for node in ast.walk(tree)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                self._aliases.append((name, alias.name))
                module = alias.name
                if isinstance(node, ast.ImportFrom):
                    if node.level:  # A relative import is of the user's own files.
                        continue
                    module = str(node.module)
                library = module.partition(".")[0]
                if library not in own and library not in NETWORK_LIBRARIES:
                    self._clients[name] = library

    def clients_of(self, statements: Iterable[ast.stmt]) -> set[str]:
        """The libraries beyond `NETWORK_LIBRARIES` that the statements may use."""
        names = {"*"}.union(*map(names_read, statements))
        return {library for name, library in self._clients.items() if name in names}

    def _only_signs_in(self, statement: ast.stmt, used: set[str]) -> bool:
        """Whether it is like `login("…")`: it only passes text to a library that is not among `used`."""
        if not isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign):
            return False
        names = names_read(statement)
        libraries = {self._clients[name] for name in names & self._clients.keys()}
        own = names & self._defined
        has_text = bool(own or texts(statement))
        return bool(libraries) and libraries.isdisjoint(used) and has_text and own <= self._text_names

    def _has_effect(self, statement: ast.stmt, used: set[str]) -> bool:
        if isinstance(statement, Definition):  # A decorator of the user's may enter it in a registry.
            return any(_mentions(decorator) & self._defined for decorator in statement.decorator_list)
        return any(map(_acts, _run_on_import(statement))) and not self._only_signs_in(statement, used)

    def _needed_by(self, function: str) -> set[ast.stmt]:
        """Add the statements that define a needed name or have an effect, until nothing more is added."""
        names = {function, "__all__", "__getattr__"}
        kept: set[ast.stmt] = set()
        used: set[str] = set()
        while True:
            known = len(names)
            added = [
                statement
                for statement in self._statements
                if statement not in kept
                and (names & _names_bound(statement) or self._has_effect(statement, used))
            ]
            kept.update(added)
            used |= self.clients_of(added)
            for statement in added:
                if "__all__" not in _names_bound(statement):  # To offer a name is not to use it.
                    names |= _mentions(statement)
            names |= {original for name, original in self._aliases if name in names}
            if not added and len(names) == known:
                return kept

    def sources(self) -> dict[Path, str]:
        """The text of each cut-down file. A name that is left out is set to None, so importing it works."""
        written = {}
        for file, tree in self._trees.items():
            lines = []
            for statement in tree.body:
                if statement in self.kept:
                    lines.append(f"{ast.unparse(statement)}\n")
                else:
                    lines += [f"{name} = None\n" for name in sorted(_names_bound(statement))]
            written[file] = "".join(lines)
        return written
