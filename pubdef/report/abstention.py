"""Right, refused and wrong: the three figures of a model that may abstain."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pubdef.report.console import ABSTENTION
from pubdef.report.grid import own_white_box
from pubdef_core.evaluation.predictions import OUTCOMES, Predictions

GIVEN_UP = 0.9
"""The share of a class's clean images from which a model counts as refusing that class."""
LEAST_IMAGES = 5
"""A smaller class may be refused by chance. It widens the class-balanced interval instead."""


def refused_classes(scores: Predictions) -> list[str]:
    refused = scores.outcomes(0) == "refused"
    found = []
    for label, size in zip(*np.unique(scores.labels, return_counts=True), strict=True):
        if size >= LEAST_IMAGES and refused[scores.labels == label].mean() >= GIVEN_UP:
            found.append(scores.attributes["classes"][label])
    return found


def figures(scores: Predictions) -> dict[str, Any]:
    """The entry `abstention` of a model's row in the verdict."""
    assert scores.abstention
    own = own_white_box(scores)
    if own is not None and scores.cells[own].is_empty:
        own = None
    attacked = scores.most_wrong_cell()
    cells = {"clean": 0, "attacked": attacked, "white_box": own}
    return {
        "answer": scores.abstention.answer,
        "below": scores.abstention.below,
        **{key: None if cell is None else scores.shares(cell) for key, cell in cells.items()},
        "source": None if attacked is None else scores.cells[attacked].source,
        "attack": None if attacked is None else scores.cells[attacked].attack,
        "refused_classes": refused_classes(scores),
    }


def abstention_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    rows = []
    for name, scores in predictions.items():
        found = figures(scores) if scores.abstention else {}
        rows += [(name, words, *found[key].values()) for key, words in ABSTENTION.items() if found.get(key)]
    return pd.DataFrame(rows, columns=["defense", "attacker", *OUTCOMES])


def _in_words(shares: Mapping[str, float]) -> str:
    return f"{shares['right']:.1f}% right, {shares['refused']:.1f}% refused and {shares['wrong']:.1f}% wrong"


def sentences(name: str, scores: Predictions) -> Iterator[str]:
    assert scores.abstention
    found = figures(scores)
    yield (
        f"{name} refuses {scores.abstention.words}, so an image is kept if it is right with no attack, and "
        "right or refused under attack."
    )
    yield f"With no attack, {name} has {_in_words(found['clean'])}."
    if found["attacked"]:
        yield (
            f"Under the attack that gives the most wrong answers, {found['attack']} from {found['source']}, "
            f"it has {_in_words(found['attacked'])}."
        )
