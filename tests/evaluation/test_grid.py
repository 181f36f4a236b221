from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from pubdef.report import breakdowns
from pubdef.report.grid import grid_frame, summary_frame, wilson
from pubdef_core.evaluation.predictions import Stopped
from tests.report.planted import cell, plant, right, white_box


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (0, 50), (81, 263), (1000, 1000)])
def test_wilson_matches_scipy(hits, n):
    expected = binomtest(hits, n).proportion_ci(method="wilson")
    assert wilson(100 * hits / n, n) == pytest.approx((100 * expected.low, 100 * expected.high))


def test_the_headline_is_the_worst_cell_and_not_the_mean(tmp_path):
    scores = {"d": plant(tmp_path, 90, [(cell(), 100), (cell("b", "decoy"), 0)], [("a", "pgd")])}
    summary, grid = summary_frame(scores), grid_frame(scores)
    assert " ".join(summary.columns[:6]) == "defense clean worst worst_source worst_attack per_image_worst"
    assert summary.iloc[0, :7].tolist() == ["d", 90, 0, "b", "decoy", 0, 100]
    assert " ".join(grid.columns[:9]) == "defense source group attack threat accuracy ci_low ci_high n"
    assert grid[["accuracy", "n", "trained_on"]].to_numpy().tolist() == [[100, 200, True], [0, 200, False]]


def test_only_transfer_cells_count(tmp_path):
    others = [(cell(threat, threat=threat), 1) for threat in ("white-box", "leaked", "unbounded")]
    transfer = [(cell(), right(70)), (cell("b"), right(80, start=40))]
    scores = {
        "d": plant(tmp_path / "d", 90, [*others, *transfer, (white_box(), 5)]),
        "none": plant(tmp_path / "none", 90, others),
    }
    some, none = summary_frame(scores).iloc
    assert some[["worst", "paper_worst", "per_image_worst", "white_box"]].tolist() == [70, 70, 50, 1]
    assert none.dropna().index.tolist() == [
        "defense",
        "clean",
        "clean_ci_low",
        "clean_ci_high",
        "n",
        "balanced",
    ]


def test_the_white_box_figure_is_the_lowest_cell_within_epsilon_that_had_the_weights(tmp_path):
    held = {"mpgd": 43, "pgd": 60, "cw": 0}
    cells = [(cell("copy", attack, threat="white-box"), figure) for attack, figure in held.items()]
    cells += [(cell("other", threat="white-box", stuck=100), 1), (cell(), 70), (white_box(), 55)]
    scores = plant(tmp_path, 90, cells)
    assert summary_frame({"d": scores}, unbounded=["cw"]).white_box[0] == 43
    scores.stopped = [Stopped(cell("copy", "dim", threat="white-box"), 40, 50)]
    assert summary_frame({"d": scores}, unbounded=["cw"]).white_box[0] == 40


def test_the_papers_figure_outlasts_only_a_race_among_its_own_cells(tmp_path):
    scores = plant(tmp_path, 90, [(cell(), 70), (cell("b", "decoy"), 20)])
    scores.stopped = [Stopped(cell("b"), 80, 50)]
    assert summary_frame({"d": scores}).paper_worst.isna().all()
    assert summary_frame({"d": scores}, paper_race=True).paper_worst[0] == 70


def test_seen_and_unseen(tmp_path):
    accuracies = {("a", "pgd"): 90, ("b", "pgd"): 80, ("c", "pgd"): 85, ("a", "mpgd"): 70, ("b", "mpgd"): 60}
    cells = [(cell(*names), value) for names, value in (accuracies | {("b", "decoy"): 10}).items()]
    scores = {
        "d": plant(tmp_path / "d", 95, cells, [("a", "pgd")]),
        "plain": plant(tmp_path / "p", 95, cells),
    }
    assert breakdowns.seen_frame(scores).iloc[:, :6].to_numpy().tolist() == [
        ["d", "seen", "seen", 1, 90, 90],
        ["d", "unseen", "seen", 2, 80, 80],
        ["d", "seen", "unseen", 1, 70, 70],
        ["d", "unseen", "unseen", 2, 10, 60],
    ]


def test_a_pool_with_and_without_its_leaked_member(tmp_path):
    held = cell("member", "cw", threat="leaked", leaked=[0], distortion=1.25)
    cells = [(held, [right(0), right(80), right(100)]), (cell(), 50)]
    scores = {"pool": plant(tmp_path, 100, cells, policy={"rule": "random"})}
    (row,) = breakdowns.pools_frame(scores).itertuples()
    assert (row.members, row.leaked, row.accuracy, row.without_leaked) == pytest.approx((3, 1, 60, 90))
    assert breakdowns.distortion_frame(scores, ["cw"]).to_numpy().tolist() == [["member", "cw", 1.25, 0]]


def test_a_search_on_fewer_images_does_not_lower_the_worst_case_on_all():
    tried = [(10, 58, 2000), (10, 55, 300), (20, 53, 300), (20, 56, 2000), (60, 54, 300), (60, 57, 2000)]
    rows = [{"threat": "transfer", "passes": passes, "accuracy": hits, "n": n} for passes, hits, n in tried]
    frame = breakdowns.effort_frame({"d": SimpleNamespace(attributes={"effort": rows})})
    assert frame["worst"].tolist() == [58, 55, 53, 56, 53, 56]
