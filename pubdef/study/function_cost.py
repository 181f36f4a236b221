"""What a user's attack function may cost, from its arguments. Its job counts what it really does."""

import ast
from functools import cache
from pathlib import Path

from pubdef.study.code_imports import parsed
from pubdef_core.attacks.settings import AttackSpec

STEPS = ("steps", "num_steps", "n_steps", "iterations", "iters", "num_iter", "n_iter", "nb_iter", "max_iter")
FACTORS = ("restarts", "n_restarts", "copies", "samples")
"""Arguments that multiply the steps."""
GUESSED_STEPS = 20


@cache
def _defaults(name: str) -> dict[str, object]:
    """Return those default arguments of `FILE.py:FUNCTION` that are written out as constants."""
    origin, _, function = name.rpartition(":")
    file = Path(origin)
    if not file.is_file():
        return {}
    definitions = {node.name: node for node in parsed(file).body if isinstance(node, ast.FunctionDef)}
    if function not in definitions:
        return {}
    arguments = definitions[function].args
    positional = zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)
    by_keyword = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    pairs = (*positional, *by_keyword)
    return {parameter.arg: value.value for parameter, value in pairs if isinstance(value, ast.Constant)}


def expected_passes(attack: AttackSpec) -> int:
    """Estimate the gradient passes that an attack spends on one image."""
    if not attack.function:
        return attack.passes
    arguments = _defaults(attack.function) | (attack.options or {})
    counts = {name: value for name, value in arguments.items() if type(value) is int and value > 0}
    passes = next((counts[name] for name in STEPS if name in counts), GUESSED_STEPS)
    for name in FACTORS:
        passes *= counts.get(name, 1)
    return passes
