"""A user's Python files as they may be copied into the results: without their secrets."""

import ast
import re
from collections import Counter
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import Path

_SECRET = re.compile(
    # Text that is given a telling name, an address with credentials, or a long run of letters and digits.
    r"""(?i:(?:key|token|secret|passw|pwd|credential|auth)\w*['"]?[\])]?\s*(?::\s*\w+\s*)?[=:,]\s*\(?\s*[rbf]?['"][^'"\n]{8})"""
    r"""|://[^/\s'"]+@|://[^\s'"]+\?\w+=|Bearer \w|PRIVATE KEY"""
    r"""|(?=[A-Za-z0-9]*\d[A-Za-z]+\d)[A-Za-z0-9]{24}"""
)


def _without_unused_text(source: str, words: Counter[str]) -> str:
    """Empty each text constant that no file mentions again. Comments go too, if anything does."""
    tree, changed = ast.parse(source), bool(_SECRET.search(source))
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            unused = all(isinstance(name, ast.Name) and words[name.id.lower()] == 1 for name in targets)
            if unused and isinstance(node.value.value, str | bytes):
                node.value, changed = ast.Constant(""), True
    return f"{ast.unparse(tree)}\n" if changed else source


def redacted(files: list[Path]) -> Mapping[Path, bytes] | None:
    """None if a secret seems to be left, which the code then may need."""
    originals = {file: file.read_bytes() for file in files}
    sources = {file: decode_source(content) for file, content in originals.items() if file.suffix == ".py"}
    words = Counter(word for source in sources.values() for word in re.findall(r"\w+", source.lower()))
    cleaned = {file: _without_unused_text(source, words) for file, source in sources.items()}
    if any(map(_SECRET.search, cleaned.values())):
        return None
    return originals | {file: text.encode() for file, text in cleaned.items() if text != sources[file]}
