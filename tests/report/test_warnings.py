import numpy as np
import pytest
from scipy.stats import binomtest

from pubdef.report.sanity_checks import diagnostics
from pubdef_core.evaluation.significance import chance_of_gain
from tests.report.planted import cell, plant, white_box

DECOY = (cell("a", "decoy"), 80)


@pytest.fixture
def warned(tmp_path):
    def find(cells, clean=80):
        found = diagnostics({"d": plant(tmp_path, clean, cells)}, {"a": 90, "robust": 80}, ["decoy"], {})
        return {diagnostic.kind: diagnostic.findings for diagnostic in found}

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


@pytest.mark.parametrize(("after", "weaker"), [(50, True), (69, False), (78, False)])
def test_fine_tuning_that_does_harm(tmp_path, after, weaker):
    scores = {
        name: plant(tmp_path / name, 80, [(cell(), worst), DECOY])
        for name, worst in (("old", 70), ("new", after))
    }
    found = diagnostics(scores, {}, ["decoy"], {"new": "old"})
    assert [list(diagnostic.findings) for diagnostic in found] == [["new"]] * weaker


def test_no_decoy_attack(warned):
    assert list(warned([(cell(), 70)])) == ["no-decoy"]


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
