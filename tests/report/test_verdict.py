import pytest

from pubdef_core.cli.run import _failure
from pubdef_core.report.console import in_words
from pubdef_core.report.results import Results
from pubdef_core.report.verdict import verdict
from pubdef_core.study.facts import Facts
from tests.report.planted import cell, plant


@pytest.fixture
def judged(tmp_path):
    def judge(figures, checks=None, stuck=0, **facts):
        cells = [cell(stuck=stuck), cell(attack="noise")]
        scores = {
            name: plant(tmp_path / name, 90, [*zip(cells, row, strict=True)]) for name, row in figures.items()
        }
        known = Facts(epsilon=0.03, methods=dict.fromkeys(figures, "pretrained"), decoys=["pgd"], **facts)
        return verdict(Results(known, scores, checks or {}))

    return judge


def test_an_audit_that_is_too_weak_passes_no_gate(judged):
    assert _failure(judged({"mine": (60, 85)}), None, 60) is None
    assert _failure(judged({"mine": (60, 85)}), None, 60.1) == "The worst case of mine is 60%"
    for weak in (judged({"mine": (84, 85)}), judged({"mine": (60, 85)}, stuck=100)):
        assert _failure(weak, None, 0) == "The audit is too weak to trust"


def test_a_model_that_resists_is_trusted_where_the_same_attacks_break_another(judged):
    assert judged({"mine": (20, 85), "hardened": (85, 85)})["trusted"]


def test_the_verdict_gives_its_interval(judged):
    assert (
        "60.0% of the images right at worst (95% interval 53 to 67)"
        in judged({"mine": (60, 85)})["summary"][0]
    )


def test_a_twin_that_adds_nothing_is_named(tmp_path):
    def summary(twin):
        scores = plant(tmp_path / str(twin), 90, [(cell(), 60), (cell(source="twin", threat="twin"), twin)])
        return " ".join(
            verdict(Results(Facts(epsilon=0.03, methods={"m": "pubdef"}), {"m": scores}, {}))["summary"]
        )

    assert "no better than public models" in summary(70) and "no better" not in summary(50)


def test_the_next_step(judged):
    own = {"own": ["mine"], "ancestors": {"mine": "resnet18"}}
    assert "which public backbone" in judged({"mine": (20, 85)}, own=["mine"])["advice"]
    assert "--harden" in judged({"mine": (20, 85)}, **own)["advice"]
    assert (
        "pubdef export"
        in judged({"mine": (20, 85), "new": (70, 85)}, origins={"new": "mine"}, **own)["advice"]
    )
    idle = judged({"mine": (20, 85), "new": (21, 85)}, origins={"new": "mine"}, **own)
    assert idle["warnings"][0].startswith("Hardening gained nothing") and "Keep the model" in idle["advice"]


def test_every_warning_reaches_the_terminal(judged):
    found = judged(
        {"mine": (20, 85)}, {"defenses/mine": {"accuracy": 90, "warnings": ["It is odd."]}}, notes=["Mind."]
    )
    text = " ".join(in_words(found).split())
    assert len(found["warnings"]) == 2 and "defenses/mine: It is odd." in text and "Note. Mind." in text
