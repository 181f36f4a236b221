"""Hashes the code that can change what a user's function does, so that other edits rerun nothing.

That code is its file, and the user's files which that imports. One thing is left out: a definition in its own
file that only binds a name, if nothing that stays reads that name. In any doubt the whole file counts, since
a stale result is worse than a needless job.
"""

import ast
import hashlib
import re
import symtable
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from pubdef.study.code_imports import imported_files, parsed, spelled
from pubdef_core.provenance import digest, file_digest

_HARMLESS_DECORATOR = re.compile(
    r"torch\.(no_grad|enable_grad|inference_mode)(\(\))?|staticmethod|classmethod|property"
)
_MAY_ACT = (ast.Call, ast.NamedExpr, ast.Subscript, ast.Starred, ast.comprehension)
_LOOKUP_BUILTINS = {"globals", "locals", "vars", "eval", "exec", "__import__"}
_LOOKUP_WORDS = {
    *("builtins", "gc", "importlib", "inspect", "pkgutil", "runpy", "__globals__", "f_globals"),
    *("metaclass", "__init_subclass__", "__subclasses__", "__set_name__"),
}
"""With these, code can reach a definition without spelling its name."""


def _holds(kinds: tuple[type, ...], nodes: Iterable[ast.AST | None]) -> bool:
    """Whether any of the nodes is or contains a node of these kinds."""
    return any(isinstance(part, kinds) for node in nodes if node for part in ast.walk(node))


def _only_binds(statement: ast.stmt) -> bool:
    """Whether running it has no effect but to give names their values."""
    match statement:
        case ast.FunctionDef(decorator_list=decorators, args=arguments, returns=returns):
            is_plain = all(_HARMLESS_DECORATOR.fullmatch(ast.unparse(each)) for each in decorators)
            return is_plain and not _holds((ast.Call, ast.NamedExpr), [arguments, returns])
        case ast.ClassDef(decorator_list=[], keywords=[], bases=bases, body=body):
            return not _holds(_MAY_ACT, bases) and all(map(_only_binds, body))
        case ast.Assign(targets=[ast.Name()], value=value):
            return not _holds(_MAY_ACT, [value])
        case ast.AnnAssign(target=ast.Name(), annotation=annotation, value=value):
            return not _holds((ast.Call, ast.NamedExpr), [annotation]) and not _holds(_MAY_ACT, [value])
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
    return False


def _bound_name(statement: ast.stmt) -> str | None:
    match statement:
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
        ):
            return name
    return None


def _runs_only_as_script(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.unparse(statement.test) == "__name__ == '__main__'"


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    if isinstance(scope, symtable.Function):
        yield from scope.get_globals()
    else:
        yield from scope.get_identifiers()
    for inner in scope.get_children():
        yield from _global_names(inner)


def _names_used(statement: ast.stmt) -> set[str]:
    """Return the module-level names that a statement reads. Strings count, since an annotation may be one."""
    scope = symtable.symtable(ast.unparse(statement), "<statement>", "exec")
    texts = {node.value for node in ast.walk(statement) if isinstance(node, ast.Constant)}
    return {*_global_names(scope), *(text for text in texts if isinstance(text, str))}


def _looks_names_up(code: ast.Module) -> bool:
    """Whether the code may reach a definition without spelling its name."""
    variables = {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
    words = set(spelled(code))
    return bool(variables & _LOOKUP_BUILTINS or words & _LOOKUP_WORDS or {"sys", "modules"} <= words)


def _needed(statements: list[ast.stmt], function: str) -> set[ast.stmt]:
    """Return the statements that can matter to `function`: itself, all that act, and whatever those use."""
    optional = {}
    for statement in filter(_only_binds, statements):
        name = _bound_name(statement)
        if name and name != function and not name.startswith("__"):
            optional[statement] = name
    needed = set(statements) - optional.keys()
    added = set(needed)
    while added:
        used = {name for statement in added for name in _names_used(statement)}
        added = {statement for statement, name in optional.items() if name in used} - needed
        needed |= added
    return needed


def _as_imported(tree: ast.Module) -> list[ast.stmt]:
    return [statement for statement in tree.body if not _runs_only_as_script(statement)]


def _relevant_text(file: Path, function: str, others: set[Path]) -> bytes:
    """Return the file with every needless statement cut out, along with the comments and blanks above it."""
    content = file.read_bytes()
    tree = parsed(file)
    statements = _as_imported(tree)
    elsewhere = [statement for other in others for statement in _as_imported(parsed(other))]
    if file in others or _looks_names_up(ast.Module([*statements, *elsewhere], [])):
        return content
    try:
        needed = _needed(statements, function)
    except SyntaxError:  # Some are found only after parsing.
        return content

    cut: set[int] = set()
    last = 0
    for statement in tree.body:
        if statement.lineno == last:  # Two statements share a line.
            return content
        first = last + 1
        if not last:  # The comments that head the file stay, since they may name its encoding.
            first = statement.lineno
        last = statement.end_lineno or statement.lineno
        if statement not in needed:
            cut.update(range(first, last + 1))
    lines = enumerate(content.splitlines(keepends=True), 1)
    return b"".join(line for number, line in lines if number not in cut)


@cache
def code_identity(name: str, *, whole_file: bool = False) -> str:
    """Turn `FILE.py:FUNCTION` into `FILE.py@HASH:FUNCTION`, with no folder. Any other name stays as it is."""
    origin, _, function = name.rpartition(":")
    file = Path(origin)
    if not file.is_file():
        return name
    others = imported_files(file)
    text = file.read_bytes()
    if not whole_file:
        text = _relevant_text(file, function, others)
    digests = [hashlib.sha256(text).hexdigest(), *map(file_digest, others - {file})]
    return f"{file.name}@{digest(sorted(digests))[:16]}:{function}"
