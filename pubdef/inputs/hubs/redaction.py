"""Decides what of a user's Python files may be copied into the results: only what builds the network.

No pattern knows every secret. So all other code is left out, and nothing at all is copied if the needed
part holds text that may serve something other than the network.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from pubdef.inputs.hubs.excerpt import Excerpt, names_read, texts

_SECRET = re.compile(
    # Text that is given a telling name, an address with credentials, or a long run of letters and digits.
    r"""(?i:(?:key|token|secret|passw|pwd|credential|auth)\w*['"]?[\])]?\s*(?::\s*\w+\s*)?[=:,]\s*\(?\s*[rbf]?['"][^'"\n]{8})"""
    r"""|://[^/\s'"]+@|://[^\s'"]+\?\w+=|Bearer \w|PRIVATE KEY"""
    r"""|(?=[A-Za-z0-9]*\d[A-Za-z]+\d)[A-Za-z0-9]{24}|\bhf_[A-Za-z0-9]{20}"""
)
_SWITCH = re.compile(r"\d(,\d)*|true|false", re.IGNORECASE)
_RECORDS = ("dict", "SimpleNamespace", "Namespace")
_SHORTEST = 4
"""Shorter text is no password, and tables of layers are full of it, such as VGG's "M"."""


class NotCopiedError(Exception):
    """The code cannot be copied. The message says why, and reads as a sentence after the file's name."""


def _last_name(node: ast.AST) -> str:
    """Give "a" for `a`, `b.a` or `b["a"]`, and "" for anything else."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript(slice=key):
            return _last_name(key)
    return ""


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The names and values of an assignment, a dict, or a call such as `dict(name=value)`."""
    match node:
        case (
            ast.Assign(targets=[target], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ):
            yield _last_name(target), value
        case ast.Dict(keys=keys, values=values):
            yield from ((_last_name(key), value) for key, value in zip(keys, values, strict=True) if key)
        case ast.Call(func=function, keywords=keywords) if _last_name(function) in _RECORDS:
            yield from ((keyword.arg or "", keyword.value) for keyword in keywords)


def _stores_unread_text(node: ast.AST, words: Counter[str]) -> bool:
    """Whether it stores text under a name that is never used again, as a record of other settings does."""
    for name, value in _named_values(node):
        is_unread = words[name] == 1 and not name.startswith("__")
        if is_unread and not names_read(value) and any(len(text) >= _SHORTEST for text in texts(value)):
            return True
    return False


def _sent_out(node: ast.AST) -> list[ast.expr]:
    """The values that the node passes to a shell or the environment, or uses as a variable's default."""
    match node:
        case ast.Assign(targets=[ast.Subscript(value=mapping)]) if _last_name(mapping) == "environ":
            return [node.value]
        case ast.Call(func=function, args=arguments, keywords=keywords):
            named = [keyword.value for keyword in keywords]
            if re.search(r"(environ\.update|\bsystem|\bpopen)$", ast.unparse(function)):
                return arguments + named
            if re.search(r"(environ\.\w+|getenv|putenv)$", ast.unparse(function)):
                return arguments[1:] + named
    return []


def _is_switch(value: ast.expr) -> bool:
    """Whether it is a constant that holds no secret, such as "1", "0,1" or "true"."""
    return isinstance(value, ast.Constant) and (not value.value or bool(_SWITCH.fullmatch(str(value.value))))


def _gives_token(node: ast.AST) -> bool:
    """Whether it is a `token=` argument, as `from_pretrained` takes."""
    is_token = isinstance(node, ast.keyword) and node.arg in ("token", "use_auth_token")
    return is_token and any(isinstance(part, ast.Name) or texts(part) for part in ast.walk(node))


def redacted(sources: Mapping[Path, bytes], function: str) -> dict[Path, str]:
    """The text of each file to copy, by its path from the folder that it is imported from.

    Raises NotCopiedError if the needed code may hold a secret, or cannot be told from the rest.
    """
    if any(file.suffix != ".py" for file in sources):
        raise NotCopiedError("imports a compiled file from beside it")
    excerpt = Excerpt(sources, function)
    needed = excerpt.sources()
    if any(names_read(statement) & {"globals", "eval", "exec"} for statement in excerpt.kept):
        raise NotCopiedError("looks names up as it runs, which hides what it needs")
    clients = excerpt.clients_of(excerpt.kept)
    if clients and any(map(texts, excerpt.kept)):
        raise NotCopiedError(f"holds text that may be a secret for {', '.join(sorted(clients))}")
    code = "".join(needed.values())
    words = Counter(re.findall(r"\w+", code))
    nodes = [node for statement in excerpt.kept for node in ast.walk(statement)]
    if (
        _SECRET.search(code)
        or any(map(_gives_token, nodes))
        or any(_stores_unread_text(node, words) for node in nodes)
        or not all(_is_switch(value) for node in nodes for value in _sent_out(node))
    ):
        raise NotCopiedError("or a file that it imports holds text that may be a secret")
    return needed
