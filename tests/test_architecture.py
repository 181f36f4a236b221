"""The direction of imports, and the public surface."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import pubdef_core

PACKAGE = Path(pubdef_core.__file__).parent
LAYERS = ("study", "data", "models", "attacks", "defenses", "evaluation")
MAY_IMPORT = {
    **{layer: set(LAYERS[:number]) for number, layer in enumerate(LAYERS)},
    "export": set(LAYERS),
    "plan": {"study", "data", "models"},
    "auditing": {*LAYERS, "plan", "running"},
    "running": {"study", "data", "models", "plan"},
    "cli": {*LAYERS, "export", "plan", "running", "auditing"},
}


def imported(file):
    """Every dotted name that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(MAY_IMPORT)
    wrong = []
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        home = file.relative_to(PACKAGE).parts[0]
        forbidden = MAY_IMPORT.keys() - MAY_IMPORT.get(home, set()) - {home}
        prefixes = [f"pubdef_core.{layer}." for layer in forbidden]
        prefixes += ["snakemake", "workflow_scripts"]
        wrong += [f"{file}: {name}" for name in imported(file) if f"{name}.".startswith(tuple(prefixes))]
    assert wrong == []


def test_planning_imports_no_torch_and_no_hub():
    code = (
        "import sys, pubdef_core.running.workflow\n"
        "from pubdef_core.locations import STUDIES\n"
        "from pubdef_core.plan.results import plan_file\n"
        "from pubdef_core.plan.papers.targets import Papers\n"
        "assert Papers(plan_file(STUDIES / 'cifar10.yaml')).results\n"
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"torch", "timm", "transformers", "huggingface_hub", "robustbench", "matplotlib"}
    assert heavy & set(run.stdout.split()) == set()


def test_the_public_surface():
    leading = {
        "attack": ["model", "images", "labels", "method", "epsilon", "steps", "step_size", "seed"],
        "audit": ["model", "images", "labels", "epsilon", "sources", "seed"],
        "load_attack": ["path"],
        "load_model": ["path"],
        "solve_game": ["payoff"],
    }
    assert sorted(pubdef_core.__all__) == ["PubDefError", *leading]
    assert issubclass(pubdef_core.PubDefError, ValueError)
    for name, parameters in leading.items():
        function = getattr(pubdef_core, name)
        assert list(inspect.signature(function).parameters)[: len(parameters)] == parameters
        assert function.__doc__
    with pytest.raises(AttributeError, match="load_study"):
        _ = pubdef_core.load_study
