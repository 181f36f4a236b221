import numpy as np
import pytest

from pubdef.report.grid import source_cells
from pubdef.report.race import beaten, stopped
from pubdef.report.sanity_checks import masking_sources
from pubdef_core.evaluation.predictions import Stopped
from pubdef_core.evaluation.significance import paired_interval
from tests.report.planted import cell, plant


def test_a_cell_is_beaten_only_by_a_clearly_lower_one_of_the_same_attacker(tmp_path):
    cells = [(cell("low"), 40), (cell("close"), 41), (cell("high"), 60), (cell("twin", threat="twin"), 5)]
    assert beaten(plant(tmp_path / "rung", 95, cells), [1, 2, 3, 4]) == {3}


def test_a_cell_that_was_stopped_keeps_its_last_figure(tmp_path):
    first = plant(tmp_path / "first", 95, [(cell("a"), 10), (cell("b"), 20), (cell("c"), 90)])
    second = plant(tmp_path / "second", 95, [(cell("a"), 15), (cell("b"), 30)])
    found = stopped([first, second], [cell("a")])
    assert [(entry.cell.source, entry.accuracy) for entry in found] == [("b", 30), ("c", 90)]


def test_a_masked_source_is_noticed_though_the_race_stopped_it(tmp_path):
    scores = plant(tmp_path / "scores", 95, [(cell("sound"), 10)])
    scores.stopped = [Stopped(cell("rounds", stuck=100), 94, 50)]
    assert [name for name, _ in masking_sources(source_cells({"mine": scores}))] == ["rounds (a source)"]


def test_the_paired_interval_is_agresti_and_mins():
    """Of 86 pairs, 16 favour the first and 8 the second."""
    first, second = np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [16, 8, 53, 9], 1)
    centre, half = 8 / 88, 1.959964 * np.sqrt(25 - 64 / 88) / 88
    assert paired_interval(first, second) == pytest.approx((100 * (centre - half), 100 * (centre + half)))
