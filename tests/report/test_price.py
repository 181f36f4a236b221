"""The choice among hardened models."""

import pytest

from pubdef.report.figures import price_curves
from pubdef.report.results import Results
from pubdef.report.verdict import verdict
from pubdef.study.facts import Facts
from tests.report.planted import cell, plant

FIGURES = {"deployed": (90, 5), "hardened": (88, 40), "light": (89, 30), "strong": (84, 60)}


@pytest.fixture
def results(tmp_path):
    def made(names=tuple(FIGURES), **facts):
        scores = {}
        for name in names:
            clean, worst = FIGURES[name]
            scores[name] = plant(tmp_path / name, clean, [(cell(), worst), (cell(attack="noise"), clean)])
        usual = {"own": ["deployed"], "origins": dict.fromkeys(names[1:], "deployed"), "judged": names[1]}
        methods = dict.fromkeys(names, "adversarial")
        return Results(Facts(epsilon=0.03, methods=methods, decoys=["pgd"], **usual | facts), scores, {})

    return made


def test_the_curve_runs_from_the_owners_model_to_the_least_accurate(results):
    price = results().tables["price"]
    assert price["defense"].tolist() == ["deployed", "light", "hardened", "strong"]
    assert price_curves(price).axes[0].lines[0].get_ydata().tolist() == [5, 30, 40, 60]
    assert price_curves(price.assign(worst=[5, 45, 40, 60])).axes[0].lines[0].get_ydata().tolist() == [
        5,
        45,
        60,
    ]
    points = [line[0].get_xydata()[0].tolist() for line in price_curves(price).axes[0].containers]
    assert points == [list(FIGURES[name]) for name in price["defense"]]


def test_the_verdict_offers_them_all_and_calls_none_the_best(results):
    found = verdict(results())
    text = " ".join(found["summary"])
    assert text.startswith("Against attacks from public models, hardened gets 40.0%")
    assert "light gets 89.0% and 30.0%, hardened gets 88.0% and 40.0%, strong gets 84.0% and 60.0%" in text
    assert "best" not in text and "changed" not in text
    assert found["advice"].startswith("Of hardened, light and strong, deploy the most robust")


def test_a_failed_gate_names_the_alternative_that_clears_it(results):
    found = verdict(results(fail_below=45))
    assert found["passed"] is False and "pubdef export defenses/strong" in found["advice"]


def test_one_hardened_model_or_its_seeds_are_no_choice(results):
    assert results(("deployed", "hardened")).tables["price"].empty
    assert results(repeats=dict.fromkeys(("hardened", "light", "strong"), "hardened")).tables["price"].empty


def test_two_models_of_a_users_are_alternatives_unless_one_is_the_previous(results):
    names = ("deployed", "strong")
    found = verdict(results(names, own=list(names), origins={}, pairs=[names]))
    assert found["summary"][0].startswith(
        "deployed clearly differs from strong: its clean accuracy is higher"
    )
    assert found["summary"][1] == "It fails on 0 clean and 110 attacked image(s) that strong gets right."


@pytest.mark.parametrize(("twin", "expected"), [("a", 40), ("never-trained", None)])
def test_there_is_a_figure_for_the_twin_only_if_the_search_came_to_it(results, twin, expected):
    found = verdict(results(twins=["hardened"], twin_sources={"hardened": twin}))
    assert found["defenses"]["hardened"]["twin_worst"] == expected
