import numpy as np
import pytest

from pubdef_core import PubDefError, solve_game


@pytest.mark.parametrize(
    ("payoff", "value", "defender", "attacker"),
    [
        ([[3, 0], [1, 2]], 1.5, [0.25, 0.75], [0.5, 0.5]),
        ([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], 0, [1 / 3] * 3, [1 / 3] * 3),
        ([[90, 70, 80], [60, 50, 95]], 70, [1, 0], [0, 1, 0]),
        ([[-4], [-2]], -2, [0, 1], [1]),
        ([[7]], 7, [1], [1]),
    ],
)
def test_known_games(payoff, value, defender, attacker):
    solved = solve_game(payoff)
    assert solved.value == pytest.approx(value)
    assert solved.defender == pytest.approx(defender)
    assert solved.attacker == pytest.approx(attacker)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_neither_player_gains_by_deviating(scale):
    payoff = np.random.default_rng(0).random((10, 264))
    solved = solve_game(payoff * scale)
    assert (solved.defender @ payoff).min() == pytest.approx(solved.value / scale)
    assert (payoff @ solved.attacker).max() == pytest.approx(solved.value / scale)
    for mix in (solved.defender, solved.attacker):
        assert mix.min() >= 0 and mix.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("payoff", "words"),
    [
        ([], "shape"),
        ([[]], "shape"),
        ([1, 2], "shape"),
        ([[1, 2], [3]], "differ in length"),
        ([["a"]], "something else"),
        (np.array([[1j]]), "something else"),
        ([[1, np.nan]], r"payoff\[0, 1\] is nan"),
    ],
)
def test_a_bad_payoff_is_named(payoff, words):
    with pytest.raises(PubDefError, match=words):
        solve_game(payoff)
