"""The next step that the verdict advises, in each kind of run."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from pubdef.inputs.data.learnt import to_notes
from pubdef.inputs.models.card import CARD, WEIGHTS
from pubdef.report.console import HARDEN
from pubdef.report.results import Results
from pubdef.report.verdict import verdict
from pubdef.study.facts import Facts
from pubdef_core.evaluation.predictions import REFUSED, Predictions, Scored, write_predictions
from pubdef_core.files import write_json
from tests.report.planted import N, cell, plant, white_box


def verdict_on(scores, models=None, **facts):
    """By default it is an audit of the model `mine`."""
    keys = {"epsilon": 0.03, "methods": dict.fromkeys(scores, "pretrained"), "own": ["mine"]} | facts
    return verdict(Results(Facts(**keys), scores, {}, models=models or {}))


@pytest.fixture
def advice(tmp_path):
    def on(worst_cases, **facts):
        scores = {name: plant(tmp_path / name, 90, [(cell(), worst)]) for name, worst in worst_cases.items()}
        return verdict_on(scores, **facts)["advice"]

    return on


@pytest.mark.parametrize("gate", [None, 50])
@pytest.mark.parametrize("gradient", [True, False])
def test_hardening_is_advised_only_for_a_model_with_a_gradient(tmp_path, gate, gradient):
    own = white_box() if gradient else white_box(stuck=100, differentiable=False)
    scores = {"mine": plant(tmp_path, 90, [(cell(), 20), (own, 0)])}
    found = verdict_on(scores, white_box=True, fail_below=gate)["advice"]
    assert (found == HARDEN) == gradient and ("gives no gradient" in found) != gradient


def test_a_file_or_function_that_only_answers_is_not_told_to_harden_itself(advice):
    assert "audit the torch network that it was made from" in advice({"mine": 20}, white_box=True)


@pytest.mark.parametrize("learnt", [frozenset(), frozenset([7])])
def test_an_export_of_a_hardened_model_is_not_told_to_harden_again(advice, tmp_path, learnt):
    folder = tmp_path / "model"
    write_json(folder / CARD, {"format_version": 1, "provenance": {}, "digest": "0"})
    save_file({"weight": np.zeros(1)}, folder / WEIGHTS, to_notes(learnt) or None)
    found = advice({"mine": 20}, models={"mine": folder})
    assert ("PubDef has trained mine already" in found) == bool(learnt) == (found != HARDEN)


def test_more_images_are_advised_only_where_they_would_decide(advice):
    assert "too few to show that mine clears the gate" in advice({"mine": 60}, fail_below=57)


@pytest.mark.parametrize(
    ("worst_cases", "facts", "words"),
    [
        ({"mine": 5, "new": 30}, {"origins": {"new": "mine"}, "judged": "new"}, "Harden for more epochs"),
        ({"mine": 5, "old": 70}, {"own": ["mine", "old"], "judged": "mine"}, "old clears the gate"),
        ({"a": 5, "b": 70}, {"own": []}, "--config judged=b"),
        ({"a": 5, "b": 30}, {"own": []}, "Try a stronger defense"),
        ({"a": 70}, {"own": [], "published": ["a"]}, "Anyone can download a"),
    ],
)
def test_a_failed_gate_gets_a_way_to_pass(advice, worst_cases, facts, words):
    assert words in advice(worst_cases, fail_below=50, **facts)


@pytest.mark.parametrize("own_on_hub", [None, ["mine"]])
def test_public_weights_cannot_be_kept_private(advice, own_on_hub):
    assert ("private" in advice({"mine": 70}, fail_below=50, own_on_hub=own_on_hub)) == (not own_on_hub)


def test_the_previous_version_has_no_say_in_whether_to_harden(advice):
    found = advice({"mine": 86, "previous": 10}, own=["mine", "previous"], judged="mine")
    assert found.startswith("These attackers do little harm")


def test_a_run_with_no_transfer_attack_is_told_to_add_one(tmp_path):
    scores = {"mine": plant(tmp_path, 90, [(white_box(), 0)])}
    assert "Add a source other than mine" in verdict_on(scores)["advice"]


def refusing(folder, refused, fooled):
    """It refuses the first so many images, clean or attacked. The attack turns the last so many wrong."""
    labels = np.arange(N) % 2
    clean = np.where(np.arange(N) < refused, REFUSED, labels)
    attacked = np.where(np.arange(N) >= N - fooled, 1 - labels, clean)
    kept = [1.0 * (answers == labels) for answers in (clean, attacked)]
    known = {"members": [0], "against": [], "classes": ["cat", "dog"], "abstention": {"below": 0.8}}
    write_predictions(folder, [Scored(), cell()], [clean[None], attacked[None]], kept, labels, known)
    return {"mine": Predictions(folder)}


@pytest.mark.parametrize("gate", [None, 60])
@pytest.mark.parametrize(
    ("refused", "fooled", "words"),
    [
        (N, 0, "refuses nearly all images of cat, dog. Lower its confidence threshold of 0.8"),
        (100, 20, "refuses 50.0% of the images, which costs it more than any attack does. Lower its"),
        (20, 100, HARDEN),
    ],
)
def test_a_model_that_refuses_too_much_is_told_so(tmp_path, gate, refused, fooled, words):
    assert words in verdict_on(refusing(tmp_path, refused, fooled), fail_below=gate)["advice"]


@pytest.mark.parametrize("provisional", [False, True])
def test_a_sweep_is_suggested_only_once_it_would_have_run(tmp_path, provisional):
    scores = {name: plant(tmp_path / name, 90, [(cell(), 2)]) for name in ("mine", "previous")}
    found = verdict_on(scores, own=list(scores), pairs=[tuple(scores)], provisional=provisional)
    assert any("--sweep" in sentence for sentence in found["summary"]) != provisional
