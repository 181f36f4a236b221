"""The zero-sum game between a defender, who wants accuracy, and an attacker (PubDef paper, §4.1)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from pubdef_core.errors import PubDefError


@dataclass(frozen=True, eq=False)
class Equilibrium:
    value: float
    """The payoff that the defender's mix guarantees, and that the attacker's mix holds it to."""
    defender: np.ndarray
    """A probability for each row."""
    attacker: np.ndarray
    """A probability for each column."""


def _checked(payoff: ArrayLike) -> np.ndarray:
    wanted = "payoff must be a matrix of numbers, with a row for each defender and a column for each attack"
    try:
        if np.iscomplexobj(payoff):
            raise TypeError
        matrix = np.asarray(payoff, dtype=np.float64)
    except (TypeError, ValueError):
        raise PubDefError(f"{wanted}. Its rows differ in length, or hold something else.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise PubDefError(f"{wanted}. Its shape is {matrix.shape}.")
    bad = np.argwhere(~np.isfinite(matrix))
    if len(bad):
        row, column = bad[0]
        raise PubDefError(f"payoff[{row}, {column}] is {matrix[row, column]}. Every entry must be finite.")
    return matrix


def _as_mix(weights: np.ndarray) -> np.ndarray:
    weights = np.where(weights > 1e-12, weights, 0.0)
    return np.asarray(weights / weights.sum())


def solve_game(payoff: ArrayLike) -> Equilibrium:
    """Find both players' optimal mixed strategies. Rows are defenders, who maximise; columns are attacks.

    The linear programme is: maximise v subject to Rᵀπ ≥ v, Σπ = 1, π ≥ 0. Its dual is the attacker's mix.
    """
    matrix = _checked(payoff)
    rows, columns = matrix.shape
    # The solver's tolerances are absolute, and the mixes do not depend on the payoff's scale.
    scaled = (matrix - matrix.min()) / (np.ptp(matrix) or 1)
    solution = linprog(
        c=[*np.zeros(rows), -1],
        A_ub=np.c_[-scaled.T, np.ones(columns)],
        b_ub=np.zeros(columns),
        A_eq=[[*np.ones(rows), 0]],
        b_eq=[1],
        bounds=[*[(0, None)] * rows, (None, None)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not solution.success:
        raise PubDefError(f"The game could not be solved: {solution.message}")
    defender = _as_mix(solution.x[:-1])
    attacker = _as_mix(-solution.ineqlin.marginals)
    return Equilibrium(float(defender @ matrix @ attacker), defender, attacker)
