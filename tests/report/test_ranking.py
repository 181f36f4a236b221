"""The paired test between defenses, and the ranking of attacks."""

import numpy as np
import pytest
from scipy.stats import binomtest

from pubdef.report.ranking import attacks_frame, differences_frame
from pubdef.report.sanity_checks import worst_is_above
from pubdef.report.tables import readable
from pubdef_core.evaluation.predictions import Stopped
from pubdef_core.evaluation.significance import Lowest, compare_lowest
from tests.report.planted import cell, plant, right, white_box


def test_every_two_defenses_are_compared_once(tmp_path):
    figures = {"low": 20, "high": 70, "middle": 69}
    scores = {name: plant(tmp_path / name, 90, [(cell(), worst)]) for name, worst in figures.items()}
    scores["none"] = plant(tmp_path / "none", 95, [(white_box(), 0)])
    table = differences_frame(scores, [("low", "middle")])
    assert table.query("accuracy == 'worst'")[
        ["defense", "compared_with", "difference", "clear"]
    ].values.tolist() == [
        ["low", "middle", -49, True],
        ["high", "middle", 1, False],
        ["high", "low", 50, True],
    ]
    assert (table["accuracy"] == "clean").sum() == 6
    assert differences_frame({"low": scores["low"]}).empty


def test_with_one_cell_it_is_mcnemars_exact_test(tmp_path):
    """20 images are right for the first alone, and 6 for the second."""
    answers = {"a": right(60), "b": right(53, start=20)}
    scores = {name: plant(tmp_path / name, 90, [(cell(), own)]) for name, own in answers.items()}
    table = differences_frame(scores)
    assert table["p_value"].tolist() == pytest.approx([1, binomtest(6, 26).pvalue])
    assert [row[6] for row in readable(table, 1)[1]] == ["1", "0.0094"]


@pytest.mark.parametrize(("cells", "clear"), [(1, True), (5, True), (6, False)])
def test_the_verdict_and_the_table_agree(tmp_path, cells, clear):
    higher = plant(tmp_path / "a", 90, [(cell(), right(60))])
    lower = plant(tmp_path / "b", 90, [(cell(str(n)), right(53, start=20)) for n in range(cells)])
    assert (
        differences_frame({"a": higher, "b": lower})["clear"][1] == worst_is_above(higher, lower, 2) == clear
    )


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1, 50), (50, 3), (10, 10)])
def test_equal_models_seldom_differ_however_many_tied_cells_they_have(ours, theirs):
    rng = np.random.default_rng(0)

    def lowest(cells):
        correct = (rng.random((cells, 300)) < 0.6).astype(float)
        return Lowest(correct[correct.mean(1).argmin()], cells)

    trials = [compare_lowest(lowest(ours), lowest(theirs)) for _ in range(500)]
    assert np.mean([trial.p_value < 0.05 for trial in trials]) <= 0.06
    assert np.mean([trial.low <= 0 <= trial.high for trial in trials]) >= 0.93


def counted(source, attack, passes):
    return cell(source, attack, forward_passes=passes, backward_passes=passes)


def test_attacks_are_ranked_by_what_they_turn_wrong_and_by_their_passes(tmp_path):
    cells = [
        (counted("a", "short", 1), 60),
        (counted("b", "short", 1), 40),
        (counted("a", "long", 500), 20),
        # It mends as many images as it breaks, so the accuracy does not show it.
        (cell("a", "uncounted"), right(80, start=40)),
        (cell("c", "short", threat="leaked"), 0),
        (white_box(), 0),
    ]
    scores = plant(tmp_path / "d", 80, cells)
    scores.stopped = [Stopped(counted("a", "stopped", 5), 78, 50), Stopped(counted("b", "long", 500), 70, 50)]
    header, rows, _ = readable(attacks_frame({"d": scores}).drop(columns=["defense", "forward_passes"]), 0)
    assert (
        " ".join(header)
        == "rank attack success source mean_success sources cost_rank backward_passes accuracy n"
    )
    assert [" ".join(row) for row in rows] == [
        "1 long 75 a – 2 3 500 20 200",
        "2 short 50 b 38 2 1 1 40 200",
        "3 uncounted 25 a 25 1 – – 80 200",
        "– stopped – a – 1 2 5 78 50",
    ]


def test_a_model_with_no_right_answer_or_no_transfer_cell_ranks_nothing(tmp_path):
    assert attacks_frame({"d": plant(tmp_path / "a", 0, [(cell(), 0)])})["rank"].isna().all()
    assert attacks_frame({"d": plant(tmp_path / "b", 90, [(white_box(), 0)])}).empty
