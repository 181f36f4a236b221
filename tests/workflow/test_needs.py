"""A missing package or file is reported before any job starts."""

import sys

import pytest

from pubdef.locations import STUDIES, WORKFLOW
from pubdef.plan.needs import unmet_needs
from pubdef.plan.results import plan_file
from tests.workflow import launch

STUDY = """
extends: smoke
sources: {zero-shot: {clip: RN50}}
defenses: {mine: {method: pretrained, model: {file: absent.onnx}}}
"""


@pytest.mark.parametrize(("options", "status"), [(["--dry-run"], 0), ([], 2)], ids=["dry", "real"])
def test_a_run_names_all_that_is_missing(tmp_path, options, status):
    (tmp_path / "study.yaml").write_text(STUDY)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['open_clip'] = None")
    variables = {"PYTHONPATH": f"{tmp_path}:{WORKFLOW}"}
    output = launch.run(
        tmp_path / "study.yaml", tmp_path / "out", *options, status=status, variables=variables
    )
    assert "pip install 'pubdef[clip]'" in output
    assert "absent.onnx, and there is no such file" in output


def test_a_command_is_given_once_and_a_stored_model_needs_none(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "robustbench", None)
    plan = plan_file(STUDIES / "cifar10.yaml")
    assert sum("--force-reinstall robustbench" in need for need in unmet_needs(plan, tmp_path)) == 1
    for model in plan.made_by("fetch_model"):
        (tmp_path / model).mkdir(parents=True)
    assert unmet_needs(plan, tmp_path) == []
