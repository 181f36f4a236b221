import numpy as np
import pytest
from scipy.stats import binomtest

from pubdef.report.diagnostics import diagnostics
from pubdef.report.results import Results
from pubdef.study.facts import Facts
from pubdef_core.evaluation.significance import chance_of_gain
from tests.report.planted import cell, plant, white_box

DECOY = (cell("a", "decoy"), 80)


CHECKS = {"models/a": {"accuracy": 90}, "models/robust": {"accuracy": 80}}


def shown(scores, method="pretrained", **facts):
    """By kind. Few of these cases beat noise, and `test_verdict.py` covers that warning."""
    known = Facts(epsilon=0.03, methods=dict.fromkeys(scores, method), decoys=["decoy"], **facts)
    found = diagnostics(Results(known, scores, CHECKS))
    return {diagnostic.kind: diagnostic for diagnostic in found if diagnostic.kind != "too-weak"}


@pytest.fixture
def warned(tmp_path):
    def find(cells, against=(), **facts):
        found = shown({"d": plant(tmp_path, 80, cells, against)}, **facts)
        return {kind: diagnostic.findings for kind, diagnostic in found.items()}

    return find


@pytest.mark.parametrize(("wins", "losses"), [(8, 0), (0, 8), (30, 20), (25_200, 24_800)])
def test_the_paired_test_is_the_exact_binomial(wins, losses):
    higher = np.r_[np.ones(wins), np.zeros(losses), np.ones(5)]
    lower = np.r_[np.zeros(wins), np.ones(losses), np.ones(5)]
    expected = binomtest(wins, wins + losses, alternative="greater").pvalue
    assert chance_of_gain(higher, lower) == pytest.approx(expected)


def test_the_paired_test_on_ties_and_on_expectations():
    assert chance_of_gain(np.ones(9), np.ones(9)) == 1
    assert chance_of_gain(np.full(4, 0.75), np.full(4, 0.5)) == pytest.approx(0.02275, abs=1e-5)


def test_a_sound_study_gets_no_warning(warned):
    assert warned([(cell(), 70), (cell("a", "decoy"), 95), (white_box(), 10)]) == {}


def test_planted_leaking(warned):
    found = warned([(cell(), 95), (cell("a", "decoy"), 30)])
    assert list(found) == ["decoy-gap", "leaking"]
    assert "95.0% under pgd from a, against 80.0% clean" in found["leaking"]["d"]
    assert "30.0% under decoy from a" in found["decoy-gap"]["d"]


@pytest.mark.parametrize(("others", "leaks"), [(0, True), (5, False)])
def test_leaking_is_corrected_for_the_number_of_cells(warned, others, leaks):
    """Six images gained and none lost has a chance of 1 in 64."""
    cells = [(cell(), 83), DECOY, *((cell(f"s{number}"), 70) for number in range(others))]
    assert ("leaking" in warned(cells)) == leaks


@pytest.mark.parametrize(
    ("after", "method", "kinds"),
    [(50, "pubdef", ["setback"]), (69, "pubdef", ["no-gain"]), (69, "standard", []), (78, "pubdef", [])],
)
def test_fine_tuning_that_does_harm_or_no_good(tmp_path, after, method, kinds):
    scores = {
        name: plant(tmp_path / name, 80, [(cell(), worst), DECOY])
        for name, worst in (("old", 70), ("new", after))
    }
    found = shown(scores, method, origins={"new": "old"})
    assert list(found) == kinds and all(list(each.findings) == ["new"] for each in found.values())


@pytest.mark.parametrize(
    ("accuracy", "keys", "asks"),
    [
        (70, {}, False),
        (70, {"method": "adversarial"}, False),
        (70, {"against": [("a", "pgd")]}, True),
        (70, {"method": "pubdef"}, True),
        (95, {}, True),
        (70, {"method": "pubdef", "staged": True, "provisional": True}, False),
        (5, {"method": "pubdef", "staged": True}, False),
    ],
)
def test_a_decoy_is_asked_for_only_where_a_model_may_read_the_perturbation(warned, accuracy, keys, asks):
    assert ("no-decoy" in warned([(cell(), accuracy)], **keys)) == asks


def test_an_audit_is_not_told_that_the_papers_attacks_overstate_it(warned):
    assert warned([(cell(), 70), (cell("a", "decoy"), 30)], own=["d"]) == {}


@pytest.mark.parametrize("method", ["pubdef", "pubdef-hardened", "pretrained"])
def test_only_plain_pubdef_is_pointed_to_the_hardened_method(tmp_path, method):
    leaking = shown({"d": plant(tmp_path, 80, [(cell(), 95), DECOY])}, method)["leaking"]
    assert ("pubdef-hardened" in leaking.meaning) == (method == "pubdef")


@pytest.mark.parametrize("own_on_hub", [None, ["d"]])
def test_an_attacker_who_has_the_weights_need_not_train(warned, own_on_hub):
    found = warned([(cell(), 70)], own=["d"], staged=True, own_on_hub=own_on_hub)
    assert ("untrained" in found) == (own_on_hub is None)


@pytest.mark.parametrize(
    ("cells", "model", "words"),
    [
        ([(cell(), 40), (white_box(), 75)], "d", "The white-box attack leaves 75.0%"),
        ([(cell(), 40), (white_box(stuck=100), 40)], "d", "no gradient on 100%"),
        ([(cell(stuck=60), 40)], "a (a source)", "up to 60%"),
    ],
)
def test_masked_gradients(warned, cells, model, words):
    assert words in warned([*cells, DECOY])["masking"][model]


def test_a_robust_source_may_resist(warned):
    cells = [
        cell(source_accuracy=70),
        cell("a", "decoy", source_accuracy=90),
        cell("robust", group="linf", source_accuracy=70),
        cell("robust", "mpgd", group="linf", source_accuracy=80),
    ]
    assert warned([(scored, 70) for scored in cells])["failing"] == {
        "a": "90% clean, and still mostly right under pgd (70%).",
        "robust": "80% clean, and still mostly right under mpgd (80%).",
    }
