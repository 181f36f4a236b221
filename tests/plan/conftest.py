import pytest

from pubdef.plan.results import plan_file

BASE = """\
data: {name: mnist, public_size: 1000}
sources:
  a: {timm: resnet18}
  b: {timm: resnet50}
  c: {train: {}, group: linf}
attacks: [pgd, mpgd]
white_box: false
defenses:
  plain: {method: standard}
  pubdef: {method: pubdef}
"""


@pytest.fixture
def planned(tmp_path):
    """Plans a small study, with the given YAML laid over it."""
    (tmp_path / "base.yaml").write_text(BASE)

    def plan(changes=""):
        (file := tmp_path / "study.yaml").write_text(f"extends: base.yaml\n{changes}", encoding="utf-8")
        return plan_file(file)

    return plan
