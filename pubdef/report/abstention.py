"""Right, refused and wrong: the three figures of a model that may abstain."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from pubdef.report.console import shares_by_attacker
from pubdef.report.grid import own_white_box
from pubdef.report.verdict_types import AbstentionFigures, Shares
from pubdef_core.evaluation.predictions import OUTCOMES, Predictions

GIVEN_UP = 0.9
"""The share of a class's clean images from which a model counts as refusing that class."""
LEAST_IMAGES = 5
"""A smaller class may be refused by chance. It widens the class-balanced interval instead."""


def refused_classes(scores: Predictions) -> list[str]:
    """Name the classes whose clean images the model nearly always refuses."""
    refused = scores.outcomes(0) == "refused"
    labels, sizes = np.unique(scores.labels, return_counts=True)
    found = []
    for label, size in zip(labels, sizes, strict=True):
        if size >= LEAST_IMAGES and refused[scores.labels == label].mean() >= GIVEN_UP:
            found.append(scores.attributes["classes"][label])
    return found


def figures(scores: Predictions) -> AbstentionFigures:
    """Make the entry `abstention` of a model's row in the verdict."""
    assert scores.abstention
    found = AbstentionFigures(
        answer=scores.abstention.answer,
        below=scores.abstention.below,
        clean=scores.shares(0),
        attacked=None,
        white_box=None,
        source=None,
        attack=None,
        refused_classes=refused_classes(scores),
    )
    attacked = scores.most_wrong_cell()
    if attacked is not None:
        found["attacked"] = scores.shares(attacked)
        found["source"] = scores.cells[attacked].source
        found["attack"] = scores.cells[attacked].attack
    white_box = own_white_box(scores)
    if white_box is not None and not scores.cells[white_box].is_empty:
        found["white_box"] = scores.shares(white_box)
    return found


def abstention_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Tabulate the outcomes of each model that abstains, with a row for each attacker."""
    rows = []
    for name, scores in predictions.items():
        if scores.abstention:
            for attacker, shares in shares_by_attacker(figures(scores)).items():
                rows.append((name, attacker, *shares.values()))
    return pd.DataFrame(rows, columns=["defense", "attacker", *OUTCOMES])


def _in_words(shares: Shares) -> str:
    return f"{shares['right']:.1f}% right, {shares['refused']:.1f}% refused and {shares['wrong']:.1f}% wrong"


def sentences(name: str, scores: Predictions) -> Iterator[str]:
    """Say how a model refuses, and how often."""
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
