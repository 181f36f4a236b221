"""No module of ours imports itself through others, even inside a function or only for its types."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("pubdef_core", "pubdef", "workflow_scripts", "snakemake_logger_plugin_pubdef")


def our_modules():
    """Each module's code, by its dotted name."""
    modules = {}
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
            modules[name.removesuffix(".__init__")] = file.read_bytes()
    return modules


def imported(code, modules):
    """Those of `modules` that the code imports. `from a import b` imports `a.b` if that is a module."""
    names = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this test"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                names.add(inner if inner in modules else node.module)
    return names & modules.keys()


def a_circle(modules):
    """The modules of one circle, each of which imports the next, or an empty list."""
    graph = {name: imported(code, modules) for name, code in modules.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_there_is_no_import_circle():
    modules = our_modules()
    assert modules.keys() >= set(PACKAGES)
    # Every module of the core imports this one by lying in it. It fetches its public names on first use.
    del modules["pubdef_core"]
    assert a_circle(modules) == []


@pytest.mark.parametrize(
    "back",
    [
        "import top.a",
        "from top import a",
        "def later():\n    from top.a import name",
        "if TYPE_CHECKING:\n    from top.a import Name",
    ],
)
def test_any_way_of_importing_back_is_seen(back):
    modules = {"top": "", "top.a": "from top import b", "top.b": "from top.c import name", "top.c": ""}
    assert a_circle(modules) == []
    assert set(a_circle(modules | {"top.c": back})) == {"top.a", "top.b", "top.c"}
