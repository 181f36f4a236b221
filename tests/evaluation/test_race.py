import numpy as np
import pytest
from pubdef_core.study.race import Rung, rungs
from workflow_scripts.draw_rung import rung_rows
from workflow_scripts.shortlist import survivors

from pubdef_core.evaluation.race import lowest
from pubdef_core.significance import paired_interval
from tests.report.planted import cell, plant, right


def test_the_schedule():
    assert rungs(1000, 144) == [Rung(0, 50, 36), Rung(50, 200, 9)]
    assert rungs(300, 20) == [Rung(0, 50, 8)]
    assert rungs(149, 144) == rungs(10_000, 3) == []


def test_heats_share_no_image_and_cover_sorted_classes():
    labels = np.repeat(np.arange(10), 100)
    first, second = (rung_rows(labels, rung) for rung in rungs(1000, 144))
    assert not set(first) & set(second) and set(np.bincount(labels[first])) == {5}


def test_a_cell_that_is_clearly_higher_is_dropped_even_with_room_for_it():
    assert lowest({"low": right(40) * 1.0, "close": right(41) * 1.0, "high": right(60) * 1.0}, 3) == [
        "low",
        "close",
    ]


def test_a_cell_stays_while_any_target_needs_it(tmp_path):
    figures = {"first": (10, 80, 90), "second": (80, 10, 90)}
    targets = [
        [plant(tmp_path / name, 95, [*zip(map(cell, "abc"), row, strict=True)])]
        for name, row in figures.items()
    ]
    assert survivors(targets, 1) == [("a", "pgd"), ("b", "pgd")]


def test_the_paired_interval_is_agresti_and_mins():
    """Of 86 pairs, 16 favour the first and 8 the second."""
    first, second = np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [16, 8, 53, 9], 1)
    centre, half = 8 / 88, 1.959964 * np.sqrt(25 - 64 / 88) / 88
    assert paired_interval(first, second) == pytest.approx((100 * (centre - half), 100 * (centre + half)))
