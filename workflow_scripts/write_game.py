"""Solves a game over stored predictions, and writes its table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pubdef.report.grid import grid_frame
from pubdef.report.tables import write_table
from pubdef_core.evaluation.game import solve_game
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.files import write_json

SHOWN_IN_FULL = 8
"""A table with more attacks than this keeps only those that the attacker plays."""


def play(predictions: Mapping[str, Predictions], *, transfer_only: bool) -> dict[str, Any]:
    """Solve the game between these defenders and the attacks that all of them met on every image.

    With `transfer_only`, an attack must be a transfer attack on every defender. `left_out` lists those that
    count against only some. With no attack left, the value is None.
    """
    grid = grid_frame(predictions)
    accuracies: dict[str, dict[str, float]] = {}
    for row in grid.itertuples():
        whole = row.n == len(predictions[row.defense].labels)
        if whole and (row.threat == "transfer" or not transfer_only):
            accuracies.setdefault(f"{row.source}/{row.attack}", {})[row.defense] = row.accuracy
    attacks = [attack for attack, column in accuracies.items() if len(column) == len(predictions)]
    left_out = [attack for attack in accuracies if attack not in attacks]
    if not attacks:
        return {"value": None, "defender": {}, "attacker": {}, "payoff": {}, "left_out": left_out}
    payoff = {
        name: {attack: round(accuracies[attack][name], 10) for attack in attacks} for name in predictions
    }
    solved = solve_game([list(row.values()) for row in payoff.values()])
    return {
        "value": round(solved.value, 10),
        "defender": dict(zip(predictions, solved.defender.tolist(), strict=True)),
        "attacker": dict(zip(attacks, solved.attacker.tolist(), strict=True)),
        "payoff": payoff,
        "left_out": left_out,
    }


def shown_attacks(game: Mapping[str, Any]) -> list[str]:
    """Name the attacks that a table has columns for."""
    shares = game["attacker"]
    if len(shares) <= SHOWN_IN_FULL:
        return list(shares)
    return [name for name, share in shares.items() if share]


def game_frame(game: Mapping[str, Any]) -> pd.DataFrame:
    """Tabulate the payoffs in percent, with the defender's mix as a column and the attacker's as a row."""
    attacks = shown_attacks(game)
    rows: list[list[Any]] = [
        [name, 100 * share, *(game["payoff"][name][attack] for attack in attacks)]
        for name, share in game["defender"].items()
    ]
    if rows:
        rows.append(["(attacker's share)", None, *(100 * game["attacker"][attack] for attack in attacks)])
    return pd.DataFrame(rows, columns=["defender", "share", *attacks])


def write_game(file: Path, *, predictions: Mapping[str, Path], transfer_only: bool) -> None:
    """Write the solved game to `file` as JSON, and its table beside that."""
    game = play({name: Predictions(path) for name, path in predictions.items()}, transfer_only=transfer_only)
    if game["value"] is None:
        caption = "No attack is a transfer attack on every defense, so there is no game."
    else:
        caption = (
            f"Payoffs and both players' optimal mixes (%). The value of the game is {game['value']:.1f}."
        )
    write_table(game_frame(game), file.with_suffix(""), caption, decimals=1)
    write_json(file, game)
