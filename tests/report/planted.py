"""Prediction stores built by hand, so that every figure is known beforehand."""

import numpy as np

from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions

N = 200


def right(percent, start=0):
    """Right on `percent` of the images, counting from image `start`."""
    return np.roll(np.arange(N) < round(percent * N / 100), start)


def cell(source="a", attack="pgd", **facts):
    usual = {"group": "normal", "threat": "transfer", "source_accuracy": 0.0, "store": "absent"}
    return Scored(
        source=source,
        attack=attack,
        **usual | dict.fromkeys(("in_paper", "attacks_source"), attack in ("pgd", "mpgd")) | facts,
    )


def white_box(**facts):
    return cell("itself", "white-box-pgd", threat="white-box", group="", **facts)


def plant(folder, clean, cells, against=(), policy=None):
    """`cells` pairs each cell with a percentage, or with which images each member gets right."""
    answers = [np.atleast_2d(right(a) if np.isscalar(a) else a) for a in (clean, *(a for _, a in cells))]
    members = max(map(len, answers))
    answers = [np.broadcast_to(rows, (members, N)) for rows in answers]
    write_predictions(
        folder,
        [Scored(), *(scored for scored, _ in cells)],
        [np.where(rows, 0, 1) for rows in answers],
        [rows.mean(0) for rows in answers],
        np.zeros(N, np.int64),
        {"members": list(range(members)), "against": list(against), "policy": policy},
    )
    return Predictions(folder)
