"""The store of one model's predictions on every cell. Every table derives from these."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from pubdef_core.data.chunks import Chunked, read_attributes, seal
from pubdef_core.study.base import Section

Threat = Literal["clean", "transfer", "white-box", "leaked", "unbounded", "twin"]


class Scored(Section):
    """What is known of one cell, apart from the predictions."""

    source: str = ""
    attack: str = "clean"
    group: str = ""
    threat: Threat = "clean"
    store: str = ""
    """Its path in the results."""
    in_paper: bool = False
    attacks_source: bool = False
    source_accuracy: float | None = None
    """The source's own accuracy on these images, in percent."""
    stuck: float = 0.0
    """The percentage of images on which the source gave no gradient."""
    distortion: float = 0.0
    """Mean ℓ2 norm of the perturbations, for pixels in [0, 1]."""
    leaked: list[int] = []  # noqa: RUF012
    """The members of the scored model that the attacker held."""
    target_hit: float | None = None
    """For a targeted attack, the percentage of images that get the attacker's class."""
    clipped: float | None = None
    """The percentage of a user's adversarial images that exceeded the budget."""
    distance: float | None = None
    """For imported images, the largest, in the study's norm."""

    @property
    def is_empty(self) -> bool:
        """A white-box attack that found no gradient on any image has measured nothing."""
        return self.threat == "white-box" and self.stuck >= 100


class Stopped(NamedTuple):
    cell: Scored
    accuracy: float
    n: int


def write_predictions(
    folder: Path,
    cells: Sequence[Scored],
    predicted: Sequence[np.ndarray],
    correct: Sequence[np.ndarray],
    labels: np.ndarray,
    attributes: Mapping[str, Any],
) -> None:
    """For each cell, `predicted` is (voice, sample) classes and `correct` is (sample,) probabilities."""
    count, samples = {"cell": len(cells)}, {"sample": len(labels)}
    voices = Chunked.create(
        folder, "predicted", np.int32, count | {"voice": len(predicted[0])} | samples, {"cell": 1}
    )
    for number, rows in enumerate(predicted):
        voices.write(rows[None], number)
    Chunked.create(folder, "correct", np.float32, count | samples, {}).write(np.stack(correct))
    Chunked.create(folder, "labels", np.int64, samples, {}).write(labels)
    seal(folder, "predictions", {"cells": [cell.settings() for cell in cells], **attributes})


class Predictions:
    """Cell 0 is the clean images.

    A voice is one deterministic answerer: a single network; a member; a member under one draw of weight
    noise; or, last, an ensemble's mean. `members` gives each voice's member, and −1 for that mean.
    """

    def __init__(self, path: Path, attributes: Mapping[str, Any] | None = None) -> None:
        self.path = path
        self.attributes = attributes or read_attributes(path, "predictions")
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
        """The cells that a race stopped early."""

    @classmethod
    def in_memory(
        cls, cells: Sequence[Scored], correct: np.ndarray, labels: np.ndarray, **attributes: Any
    ) -> "Predictions":
        """Of a single network, with no store behind it."""
        described = {"cells": [cell.settings() for cell in cells], "members": [0], "against": []}
        scores = cls(Path(), described | attributes)
        scores.correct, scores.labels = correct.astype(np.float64), labels
        return scores

    @cached_property
    def labels(self) -> np.ndarray:
        return Chunked(self.path, "labels").read_all()

    @cached_property
    def correct(self) -> np.ndarray:
        """(cell, sample): the probability that the answer is right. 0 or 1, unless the model is random."""
        return Chunked(self.path, "correct").read_all().astype(np.float64)

    def predicted(self, cell: int) -> np.ndarray:
        """(voice, sample) classes."""
        return np.asarray(Chunked(self.path, "predicted").read(cell)[0])

    def accuracy(self, cell: int) -> float:
        return round(100 * float(self.correct[cell].mean()), 10)  # So that 61.25 rounds alike everywhere.

    def accuracy_without_leaked(self, cell: int) -> float | None:
        """A random member's accuracy, given that it is not one which the attacker held."""
        others = (self.members >= 0) & ~np.isin(self.members, self.cells[cell].leaked)
        return float(100 * np.mean(self.predicted(cell)[others] == self.labels)) if others.any() else None

    def transfer_cells(self) -> list[int]:
        return [number for number, cell in enumerate(self.cells) if cell.threat == "transfer"]

    def worst_cell(self) -> int | None:
        return min(self.transfer_cells(), key=self.accuracy, default=None)
