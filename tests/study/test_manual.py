"""The manual names every key, and its examples can be planned."""

import re
from pathlib import Path

import pytest

from pubdef_core.plan.results import plan_file
from pubdef_core.study import attacks, defenses, schema, sources

DOCS = Path(__file__).parents[2] / "docs"
KINDS_OF_SOURCE = (sources.TrainedSource, sources.EnsembleSource, sources.LeakedSource)
PAGES = {
    "study.md": ((schema.Study, schema.TrainingAttacks, *KINDS_OF_SOURCE), ()),
    "attacks.md": ((attacks.AttackSpec,), attacks.METHODS),
    "defenses.md": (defenses.METHODS.values(), defenses.METHODS),
}


@pytest.mark.parametrize("page", PAGES)
def test_every_key_and_method_is_named(page):
    (sections, methods), text = PAGES[page], (DOCS / page).read_text(encoding="utf-8")
    names = {*methods, *(key for section in sections for key in section.model_fields)}
    assert {name for name in names if f"`{name}`" not in text} == set()


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_plan(page, tmp_path):
    (tmp_path / "base.yaml").write_text("extends: smoke\ndefenses: {random-pool: {method: pool}}")
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        whole = example.startswith(("data:", "extends:"))
        (file := tmp_path / "study.yaml").write_text(example if whole else f"extends: base.yaml\n{example}")
        assert plan_file(file).scorings
