"""The store of one model's predictions on every cell. A cell is one attack from one source."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pubdef_core.data.chunks import Chunked, read_attributes, seal
from pubdef_core.models.settings import Abstention, Policy
from pubdef_core.settings import Section

Threat = Literal["clean", "transfer", "white-box", "leaked", "unbounded", "twin"]
OUTCOMES = ("right", "refused", "wrong")
REFUSED = -1
NO_CLASS_NAMES = ("another class", "(refused)")
"""The names of the answers that are no class of the task."""


class Scored(Section):
    """What is known of one cell, apart from the predictions."""

    source: str = ""
    attack: str = "clean"
    group: str = ""
    threat: Threat = "clean"
    store: str = ""
    """The path of its store of perturbations."""
    in_paper: bool = False
    attacks_source: bool = False
    source_accuracy: float | None = None
    """The source's own accuracy on these images, in percent."""
    stuck: float = 0.0
    """The percentage of images on which the source gave no gradient."""
    differentiable: bool = True
    """Whether autograd leads through the source at all."""
    distortion: float = 0.0
    """Mean ℓ2 norm of the perturbations, for pixels in [0, 1]."""
    leaked: list[int] = []  # noqa: RUF012
    """The members of the scored model that the attacker held."""
    target_hit: float | None = None
    """For a targeted attack, the percentage of images that get the attacker's class."""
    clipped: float | None = None
    """The percentage of a user's adversarial images that exceeded the budget."""
    distance: float | None = None
    """For imported images, the largest distance from a clean image, in the threat model's norm."""
    passes: int | None = None
    """The gradient passes on each image so far, for an attack that is run in instalments."""
    forward_passes: float | None = None
    backward_passes: float | None = None
    """The passes that the attack was counted to make, for one image."""

    @property
    def is_empty(self) -> bool:
        """Whether it is a white-box attack that found no gradient on any image, and so measured nothing."""
        return self.threat == "white-box" and self.stuck >= 100


class Stopped(NamedTuple):
    """A cell that was given up early, with its accuracy on the first `n` images."""

    cell: Scored
    accuracy: float
    n: int

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"cell": self.cell.settings()}


def write_predictions(
    folder: Path,
    cells: Sequence[Scored],
    predicted: Sequence[np.ndarray],
    correct: Sequence[np.ndarray],
    labels: np.ndarray,
    attributes: Mapping[str, Any],
    **sample: Sequence[str],
) -> None:
    """Write a store. For each cell, `predicted` is (row, sample) classes and `correct` (sample,) chances."""
    count = {"cell": len(cells)}
    samples = {"sample": len(labels)}
    sizes = count | {"voice": len(predicted[0])} | samples
    stored = Chunked.create(folder, "predicted", np.int32, sizes, {"cell": 1})
    for number, rows in enumerate(predicted):
        stored.write(rows[None], number)
    Chunked.create(folder, "correct", np.float32, count | samples, {}).write(np.stack(correct))
    Chunked.create(folder, "labels", np.int64, samples, {}).write(labels)
    names = {key: [getattr(cell, key) for cell in cells] for key in ("source", "attack", "threat")}
    described = {"cells": [cell.settings() for cell in cells], **attributes}
    seal(folder, "predictions", described, cell=names, sample=sample)


class Predictions:
    """One model's stored predictions. Cell 0 is the clean images.

    `predicted` has one row for a single network. For an ensemble or a pool it has one for each member, or for
    each member and draw of weight noise, and an averaging ensemble's own answer comes last. That dimension is
    stored as `voice`. `members` gives each row's member, and −1 for the average.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.attributes = read_attributes(path, "predictions")
        self.cells = [Scored(**cell) for cell in self.attributes["cells"]]
        self.members = np.array(self.attributes["members"])
        self.against: set[tuple[str, str]] = {
            (source, attack) for source, attack in self.attributes["against"]
        }
        """The (source, attack) pairs that the model was trained on."""
        self.stopped = [
            Stopped(Scored(**row["cell"]), row["accuracy"], row["n"])
            for row in self.attributes.get("stopped", ())
        ]
        rule = self.attributes.get("abstention")
        self.abstention = Abstention(**rule) if rule else None
        self._answers: dict[int, np.ndarray] = {}
        """By cell, once they are read. The tables of a model that abstains ask for each many times."""

    @cached_property
    def labels(self) -> np.ndarray:
        return Chunked(self.path, "labels").read_all()

    @cached_property
    def correct(self) -> np.ndarray:
        """(cell, sample): the probability that the answer is right. 0 or 1, unless the model is random.

        Of a model that abstains: whether it is right on the clean image, and right or refuses in this cell.
        """
        return Chunked(self.path, "correct").read_all().astype(np.float64)

    @cached_property
    def _predicted(self) -> Chunked:
        return Chunked(self.path, "predicted")

    def predicted(self, cell: int) -> np.ndarray:
        """(row, sample) classes. A negative one is a refusal."""
        return np.asarray(self._predicted.read(cell)[0])

    def answers(self, cell: int) -> np.ndarray:
        """One class for each image: an ensemble's mean, or a random model's commonest answer."""
        stored = self.predicted(cell)
        ends_with_average = self.members[-1] < 0
        if len(stored) == 1 or ends_with_average:
            return np.maximum(stored[-1], REFUSED)
        return np.array([np.bincount(column).argmax() for column in stored.T])

    def outcomes(self, cell: int) -> np.ndarray:
        """One of `OUTCOMES` for each image."""
        if cell not in self._answers:
            self._answers[cell] = self.answers(cell)
        answers = self._answers[cell]
        return np.select([answers == self.labels, answers == REFUSED], ["right", "refused"], "wrong")

    def shares(self, cell: int) -> dict[str, float]:
        """The percentage of the images that have each outcome."""
        outcomes = self.outcomes(cell)
        return {name: round(100 * float(np.mean(outcomes == name)), 10) for name in OUTCOMES}

    def accuracy(self, cell: int) -> float:
        return round(100 * float(self.correct[cell].mean()), 10)  # So that 61.25 rounds alike everywhere.

    def accuracy_without_leaked(self, cell: int) -> float | None:
        """A random member's accuracy, given that it is not one which the attacker held."""
        others = (self.members >= 0) & ~np.isin(self.members, self.cells[cell].leaked)
        if not others.any():
            return None
        return float(100 * np.mean(self.predicted(cell)[others] == self.labels))

    def transfer_cells(self) -> list[int]:
        return [number for number, cell in enumerate(self.cells) if cell.threat == "transfer"]

    def worst_cell(self) -> int | None:
        """The transfer cell of the lowest accuracy. If the model abstains, more wrong answers break a tie."""
        cells = self.transfer_cells()
        if self.abstention:
            cells.sort(key=self.unharmed_share)
        return min(cells, key=self.accuracy, default=None)

    def unharmed(self, cell: int) -> np.ndarray:
        """Each image's chance of not being answered wrongly, which is what an attacker tries to lower."""
        if self.abstention:
            return 1.0 * (self.outcomes(cell) != "wrong")
        return np.asarray(self.correct[cell])

    def unharmed_share(self, cell: int) -> float:
        return round(100 * float(self.unharmed(cell).mean()), 10)

    def most_wrong_cell(self) -> int | None:
        """The transfer cell with the most wrong answers. It is the worst cell, unless the model abstains."""
        if not self.abstention:
            return self.worst_cell()

        def harm(cell: int) -> tuple[float, float]:
            shares = self.shares(cell)
            return shares["wrong"], shares["refused"]

        return max(self.transfer_cells(), key=harm, default=None)


TRIALS = 32
"""Seeded queries for each image, where the expectation has no closed form."""


def majority(ballots: np.ndarray) -> np.ndarray:
    """Find the winner for each sample of (voter, sample) classes. A tie goes to the earliest tied voter."""
    support = np.stack([(ballots == row).sum(0) for row in ballots])
    return np.take_along_axis(ballots, support.argmax(0)[None], 0)[0]


def chance_of_correct(
    predicted: np.ndarray, labels: np.ndarray, policy: Policy, members: int, seed: int
) -> np.ndarray:
    """Return each image's chance that a model of several members answers it correctly.

    `predicted` is (row, sample), with the same number of noise draws for each member in turn.
    A random member's figure is exact. A vote of drawn members, or of noisy ones, is estimated.
    """
    if policy.rule == "random":
        return np.mean(predicted == labels, 0)
    if not policy.is_random:
        return (majority(predicted) == labels).astype(float)
    rng = np.random.default_rng(seed)
    draws = len(predicted) // members
    shape = (policy.draw or members, len(labels))
    hits = np.zeros(len(labels))
    for _ in range(TRIALS):
        voters = np.arange(members)[:, None]
        if policy.draw:
            voters = rng.integers(members, size=shape)
        rows = voters * draws + rng.integers(draws, size=shape)
        hits += majority(np.take_along_axis(predicted, rows, 0)) == labels
    return hits / TRIALS
