"""The direction of imports, and the public surface."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pubdef_core

ROOT = Path(pubdef_core.__file__).parents[1]
FACE = ROOT / "pubdef_core/__init__.py"
LAYERS = [
    *("pubdef_core", "pubdef_core.data", "pubdef_core.models", "pubdef_core.attacks"),
    *("pubdef_core.defenses", "pubdef_core.evaluation"),
    *("pubdef", "pubdef.inputs", "pubdef.study", "pubdef.plan", "pubdef.jobs", "pubdef.report"),
    *("pubdef.export", "workflow_scripts", "pubdef.run", "pubdef.audit", "pubdef.cli"),
    *("snakemake_logger_plugin_pubdef", "snakemake"),
]
"""Each may name only those before it. A package's own name stands for the files at its top."""
MODULE = re.compile(r"(pubdef|pubdef_core|workflow_scripts|snakemake)\.([\w.]*)")


def layer_of(dotted):
    return max((layer for layer in LAYERS if f"{dotted}.".startswith(f"{layer}.")), key=len, default=None)


def named(code):
    """The modules that it imports, inside functions too, and those that it spells as text."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this test"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and MODULE.fullmatch(str(node.value)):
            yield node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (word.value for word in node.args if isinstance(word, ast.Constant))


def names_above(module, code):
    above = LAYERS[LAYERS.index(layer_of(module)) + 1 :]
    return [name for name in named(code) if layer_of(name) in above]


def test_imports_point_one_way():
    files = [
        file for top in ("pubdef_core", "pubdef", "workflow_scripts") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    folders = {".".join(file.relative_to(ROOT).parts[:-1][:2]) for file in files}
    assert folders <= set(LAYERS)
    wrong = {}
    for file in set(files) - {FACE}:
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        found = names_above(module, file.read_bytes())
        if module == "pubdef.run.workflow":  # It only has a job's process import this ahead of time.
            found = [name for name in found if name != "snakemake.cli"]
        if found:
            wrong[module] = found
    assert wrong == {}


@pytest.mark.parametrize(
    "code",
    [
        "import snakemake",
        "def later():\n    from pubdef.plan import job",
        "from pubdef import artifacts",
        "import_module('pubdef')",
        "import_module(f'workflow_scripts.{script}')",
        "HOME = 'pubdef.inputs.hubs'",
    ],
)
def test_any_way_of_reaching_up_from_the_core_is_seen(code):
    assert names_above("pubdef_core.attacks.loop", code)


def test_the_core_is_small():
    files = (ROOT / "pubdef_core").rglob("*.py")
    assert sum(len(file.read_bytes().splitlines()) for file in files) < 9000


def test_planning_imports_no_torch_and_no_hub():
    code = (
        "import sys, pubdef.run.workflow\n"
        "from pubdef.locations import STUDIES\n"
        "from pubdef.plan.results import plan_file\n"
        "from pubdef.plan.papers.targets import Papers\n"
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
