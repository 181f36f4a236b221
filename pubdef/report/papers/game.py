"""The simple game's payoffs, and the uniform mix that answers it (PubDef §4)."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pubdef.report.papers.heat_maps import write_map
from pubdef.report.published import beside
from pubdef.report.tables import write_table
from pubdef_core.evaluation.game import solve_game
from pubdef_core.evaluation.predictions import Predictions


def _payoffs(defenders: Mapping[str, Path]) -> pd.DataFrame:
    """Tabulate each defender's accuracy under each of the attacker's strategies."""
    rows = {}
    for name, path in defenders.items():
        scores = Predictions(path)
        attacked = enumerate(scores.cells[1:], 1)
        rows[name] = {f"{cell.source}/{cell.attack}": scores.accuracy(number) for number, cell in attacked}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(index="trained against", columns="attack")


def payoff(folder: Path, *, defenders: Mapping[str, Path], paper: str | None) -> None:
    """Figure 2: the payoffs, with the game's solution and its value."""
    payoffs = _payoffs(defenders)
    write_map(folder, payoffs, "Accuracy (%) in the simple game")
    solved = solve_game(payoffs.to_numpy())
    mixes = pd.DataFrame(
        {"strategy": payoffs.index, "defender": solved.defender, "attacker": solved.attacker}
    )
    write_table(mixes, folder / "mixes", "The probability with which each player takes each strategy.")
    value = pd.DataFrame({"defender": ["equilibrium"], "worst": [solved.value]})
    write_table(beside(value, "game", paper), folder / "value", "The simple game's value: an accuracy (%).")


def uniform_mix(folder: Path, *, defenders: Mapping[str, Path], uniform: Path, paper: str | None) -> None:
    """§4.2: the best mix of defenders, beside one model that is trained on all the strategies."""
    payoffs = _payoffs(defenders)
    mixed = solve_game(payoffs.to_numpy()).defender @ payoffs
    single = _payoffs({"uniform": uniform}).iloc[0]
    frame = pd.DataFrame([mixed, single], index=["equilibrium", "uniform"])
    frame = frame.assign(worst=frame.min(axis=1)).reset_index(names="defender")
    caption = (
        "Accuracy (%) under each strategy: of the best random choice among single-strategy defenders, "
        "and of one model trained on all the strategies alike."
    )
    write_table(beside(frame, "game", paper), folder / "table", caption)
