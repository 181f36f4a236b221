from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from pubdef.report.console import in_words
from pubdef.report.gate import images_needed, judge, shortfall
from pubdef.report.grid import balanced, wilson
from pubdef.report.results import Results
from pubdef.report.sanity_checks import worst_is_above
from pubdef.report.verdict import verdict
from pubdef.study.facts import Facts
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from tests.report.planted import N, cell, plant, right, white_box


@pytest.fixture
def judged(tmp_path):
    def made(figures, checks=None, stuck=0, **facts):
        cells = [cell(stuck=stuck), cell(attack="noise")]
        scores = {
            name: plant(tmp_path / name, 90, [*zip(cells, row, strict=True)]) for name, row in figures.items()
        }
        known = Facts(epsilon=0.03, methods=dict.fromkeys(figures, "pretrained"), decoys=["pgd"], **facts)
        return verdict(Results(known, scores, checks or {}))

    return made


def test_a_model_passes_only_if_its_whole_interval_does(judged):
    assert judged({"mine": (60, 85)})["passed"] is None
    assert judged({"mine": (60, 85)}, fail_below=53)["passed"] is True
    unsure, low = (judged({"mine": (60, 85)}, fail_below=threshold) for threshold in (55, 61))
    assert unsure["passed"] is False and "about 381 test images would decide" in unsure["reasons"][0]
    assert low["reasons"] == ["mine fails: its worst case is 60.0%."]
    assert wilson(60, images_needed(60, 55))[0] >= 55 > wilson(60, images_needed(60, 55) - 1)[0]


@pytest.mark.parametrize("n", [20, 50, 300])
def test_a_model_at_58_seldom_passes_a_gate_of_65_on_any_number_of_images(n):
    def passes(accuracy):
        low, high = wilson(accuracy, n)
        row = {"worst": accuracy, "worst_ci_low": low, "worst_ci_high": high, "n": n, "doubts": []}
        row |= {
            "worst_source": "a",
            "worst_attack": "pgd",
            "balanced_worst": accuracy,
            "balanced_ci_low": low,
        }
        return judge("mine", row | {"shortfall": shortfall(row, 65)}, 65)[0]

    assert binom.pmf(range(n + 1), n, 0.581) @ [passes(100 * k / n) for k in range(n + 1)] < 0.01


@pytest.mark.parametrize(
    ("figures", "keys", "doubt"),
    [
        ((84, 85), {}, "too-weak"),
        ((60, 85), {"stuck": 10}, "masking"),
        ((60, 85), {"no_ancestor": ["mine"]}, "no-ancestor"),
        ((60, 85), {"doubts": ["A source is lost."]}, "incomplete"),
        ((60, 85), {"checks": {"models/b": {"accuracy": 9, "failed": True}}}, "incomplete"),
    ],
)
def test_an_audit_in_doubt_passes_no_gate(judged, figures, keys, doubt):
    found = judged({"mine": figures}, fail_below=0, **keys)
    assert (found["defenses"]["mine"]["doubts"], found["trusted"], found["passed"]) == ([doubt], False, False)


def test_another_model_in_the_audit_lends_no_trust_and_takes_none(judged):
    figures = {"resists": (85, 85), "previous": (20, 85)}
    assert [judged(figures, fail_below=10, judged=name)["passed"] for name in figures] == [False, True]


@pytest.mark.parametrize("differentiable", [True, False])
def test_a_zero_gradient_is_masking_and_a_format_without_gradients_is_not(tmp_path, differentiable):
    scores = plant(tmp_path, 90, [(cell(), 40), (white_box(stuck=100, differentiable=differentiable), 90)])
    found = verdict(Results(Facts(epsilon=0.03, methods={"m": "pretrained"}), {"m": scores}, {}))
    assert found["trusted"] != differentiable
    assert any(text.startswith("Masked gradients") for text in found["warnings"]) == differentiable


def test_hardening_that_harms_a_class_or_fails_the_gate_is_not_advised(tmp_path):
    def advice(clean, **gate):
        scores = {
            "mine": plant((folder := Path(mkdtemp(dir=tmp_path))) / "a", 100, [(cell(), 20)]),
            "new": plant(folder / "b", clean, [(cell(), 70)]),
        }
        for one in scores.values():
            one.labels = (np.arange(N) >= N - 24).astype(int)
        own = {"own": ["mine"], "ancestors": {"mine": None}, "origins": {"new": "mine"}}
        facts = Facts(epsilon=0.03, methods=dict.fromkeys(scores, "pretrained"), **own | gate)
        found = verdict(Results(facts, scores, {}))
        return "deploy" in found["advice"], any("1 (from 100% to 67%)" in text for text in found["warnings"])

    assert advice(right(96)) == (False, True)
    assert advice(right(99)) == (True, False) and advice(right(99), fail_below=69) == (False, False)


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
    assert "which public backbone" in judged({"mine": (20, 85)}, no_ancestor=["mine"])["advice"]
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


def with_a_rare_class(folder, rare_right):
    """One image in twenty is a defect. The attack leaves all of the others, and so many of the defects."""
    labels = (np.arange(2000) < 100).astype(np.int64)
    correct = [np.ones(2000), (np.arange(2000) >= 100 - rare_right).astype(float)]
    predicted = [np.where(own, labels, 1 - labels)[None] for own in correct]
    write_predictions(folder, [Scored(), cell()], predicted, correct, labels, {"members": [0], "against": []})
    facts = Facts(epsilon=0.03, methods={"mine": "pretrained"}, fail_below=80)
    return verdict(Results(facts, {"mine": Predictions(folder)}, {}))


def test_no_class_hides_behind_the_others(tmp_path):
    hidden = with_a_rare_class(tmp_path / "hidden", 7)
    row = hidden["defenses"]["mine"]
    assert (row["worst"], row["balanced"], row["balanced_worst"]) == (95.35, 100, 53.5)
    assert hidden["reasons"] == ["mine fails: its worst case is 53.5% where each class counts alike."]
    assert "Where each class counts alike, mine gets 53.5% at worst" in hidden["summary"][2]
    assert "of the rare classes would decide" in with_a_rare_class(tmp_path / "unsure", 65)["reasons"][0]
    assert with_a_rare_class(tmp_path / "sound", 80)["passed"]


@pytest.mark.parametrize("accuracies", [(0.95, 0.7), (0.6, 0.9), (0.99, 0.5)])
def test_the_balanced_interval_holds_with_a_class_of_ten_images(accuracies):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [190, 10])
    draws = rng.random((500, 200)) < np.take(accuracies, labels)
    too_high = [balanced(correct, labels)[1] > 100 * np.mean(accuracies) for correct in draws]
    assert np.mean(too_high) < 0.05


@pytest.mark.parametrize("ties", [3, 50])
@pytest.mark.known_bad
def test_equal_models_seldom_differ_clearly_however_many_cells_tie(ties):
    rng = np.random.default_rng(0)

    def model(cells):
        correct = 1.0 * (rng.random((cells + 1, N)) < 0.6)
        numbers = list(range(1, cells + 1))
        worst = min(numbers, key=lambda number: correct[number].mean())
        return SimpleNamespace(correct=correct, transfer_cells=lambda: numbers, worst_cell=lambda: worst)

    assert np.mean([worst_is_above(model(1), model(ties)) for _ in range(400)]) <= 0.05


def test_a_provisional_verdict_may_fail_a_gate_and_never_passes_one(judged):
    high, low = (judged({"mine": (60, 85)}, fail_below=gate, provisional=True) for gate in (10, 70))
    assert (high["passed"], high["reasons"]) == (False, ["mine has not passed: the search has not ended."])
    assert (low["passed"], low["reasons"]) == (False, ["mine fails: its worst case is 60.0%."])
    assert judged({"mine": (60, 85)}, fail_below=10, provisional=True, judged="later")["passed"] is False
