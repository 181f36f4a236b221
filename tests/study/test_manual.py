"""The manual names every key and method, and its examples can be planned."""

import re
import runpy

import pytest

from pubdef.plan.results import plan_file
from pubdef.study import defenses
from pubdef_core.attacks import methods as attack_methods
from tests.manual import DOCS, commands
from tests.workflow import launch


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def test_the_page_of_keys_is_the_schemas():
    """To write it anew: python docs/keys.py > docs/keys.md"""
    keys = runpy.run_path(str(DOCS / "keys.py"))
    assert read("keys.md") == keys["page"]() + "\n"
    sections = [*defenses.METHODS.values(), *(kind for kinds in keys["SECTIONS"].values() for kind in kinds)]
    assert {
        key for kind in sections for key in kind.model_fields if f"|`{key}`|" not in read("keys.md")
    } == set()


@pytest.mark.parametrize(
    ("page", "methods"), [("attacks.md", attack_methods.METHODS), ("defenses.md", defenses.METHODS)]
)
def test_every_method_is_named(page, methods):
    assert {name for name in methods if f"`{name}`" not in read(page)} == set()


@pytest.mark.parametrize("page", ["study.md", "attacks.md", "defenses.md", "models.md", "extend.md"])
def test_the_examples_plan(page, tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", read(page), re.DOTALL)
    assert examples
    for example in examples:
        whole = example.startswith(("data:", "extends:"))
        (file := tmp_path / "study.yaml").write_text(example if whole else f"extends: smoke\n{example}")
        assert plan_file(file).made_by("score")


def test_the_walk_through_of_a_paper_at_the_smoke_studys_size(tmp_path):
    """`make test-cluster` runs the same study through the profile."""
    for words in commands("reproduce.md"):
        local = words[: words.index("--profile")] if "--profile" in words else words
        tiny = [word.replace("cifar10", "smoke") for word in local]
        launch.finish(launch.start("pubdef.cli", *tiny, cwd=tmp_path))
    assert "pubdef" in (tmp_path / "results/smoke/paper/table_1/table.md").read_text()
