"""What a function answers, be it labels, class names or scores, read as the data's classes."""

from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from pubdef.inputs.models.labels import Classes, class_finder, count_outputs, match_classes, output_counts
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.convention import ANSWER_NAMES, LABEL_NAMES, as_rows, choose_output, pick
from pubdef_core.models.settings import AnswerKind

SCORE_KEYS = ("score", "probability", "confidence")


def plain(item: Any) -> Any:
    """One image's answer as a name, a label or scores. Services and runtimes wrap these in many ways."""
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, Mapping) and item:
        if named := [key for key in (*LABEL_NAMES, *ANSWER_NAMES) if key in item]:
            is_scores = len(item) > 1 and all(isinstance(value, float) for value in item.values())
            if not is_scores:
                return plain(item[named[0]])
        if all(isinstance(value, Real) for value in item.values()):
            return plain(max(item, key=lambda name: item[name]))
    if isinstance(item, list | tuple | np.ndarray) and np.iterable(item) and len(item):
        if isinstance(item[0], Mapping):  # The top classes, as transformers' pipeline gives them.
            return plain(max(item, key=lambda top: next((top[k] for k in SCORE_KEYS if k in top), 0)))
        if isinstance(item[0], str | bytes):  # A name alone, or the first of several.
            return plain(item[0])
    return item


class Replies:
    """An answer outside the `task`'s classes becomes `len(task.classes)`. With no task, none does."""

    def __init__(
        self,
        task: Task | None = None,
        classes: Classes = None,
        answer: AnswerKind | None = None,
        *,
        narrow: bool = False,
        output: str | None = None,
    ) -> None:
        self.task, self.classes, self.answer, self.narrow = task, classes, answer, narrow
        self.output = output
        self.outputs = count_outputs(classes, task) if task else None
        self._find = cache(class_finder(classes, task)) if task else lambda name: None
        self._order = cache(lambda outputs: match_classes(classes, outputs, task) if task else None)

    def _as_classes(self, chosen: np.ndarray, outputs: int | None) -> np.ndarray:
        if not outputs or not (order := self._order(outputs)):
            return chosen
        table = np.full(outputs, len(order))
        table[order] = range(len(order))
        return table[chosen]

    def _from_names(self, names: list[str]) -> np.ndarray:
        if unknown := [name for name in names if self._find(name) is None]:
            raise PubDefError(
                f"The model answers {unknown[0]!r}, which is none of the data's classes. "
                "Correct it, or list every name that the model may answer under its 'classes'."
            )
        return np.array([self._find(name) for name in names])

    def _from_labels(self, labels: np.ndarray) -> np.ndarray:
        known = (labels == labels.round()) & (labels >= 0) & (labels < (self.outputs or np.inf))
        if not known.all():
            limit = f" below {self.outputs}" if self.outputs else ""
            raise PubDefError(
                f"The model answers {labels[~known][0]:g}, and a label is a whole number from 0{limit}. "
                "Correct it, or give the model 'classes': a name for each of its labels, in order."
            )
        return self._as_classes(labels.astype(int), self.outputs)

    def _from_scores(self, scores: np.ndarray) -> np.ndarray:
        if self.narrow and (order := self._order(scores.shape[1])):
            return scores[:, order].argmax(1)
        return self._as_classes(scores.argmax(1), scores.shape[1])

    def _are_labels(self, values: Tensor) -> bool:
        if self.answer or not values.is_floating_point():
            return self.answer in (None, "labels")
        return (
            self.outputs != 2 if self.task else bool((values == values.round()).all() and values.min() >= 0)
        )

    def read(self, reply: Any, images: int) -> np.ndarray:
        """Two rows: each image's class, and its top score. A lone score leaves the class NaN for `settle`."""
        if self.task and not self.output:
            self.output = choose_output(reply, images, output_counts(self.classes, self.task))
        reply = pick(reply, images, self.output)
        reply = reply.to_numpy() if hasattr(reply, "to_numpy") else reply
        is_plain = isinstance(reply, np.ndarray) and reply.dtype.kind not in "OSU"
        if isinstance(reply, list | tuple | np.ndarray | Iterator) and np.iterable(reply) and not is_plain:
            reply = list(map(plain, reply))
        items = reply if isinstance(reply, list | np.ndarray) and np.iterable(reply) else None
        if items is not None and len(items) != images:
            raise PubDefError(f"The model gave {len(items)} answers for {images} images. Give one for each.")
        if items is not None and all(isinstance(item, str) for item in items):
            classes = self._from_names(list(map(str, items)))
        else:
            values = as_rows(reply, images).detach().cpu()
            scores = values.double().numpy()
            if np.isnan(scores).any():
                raise PubDefError("The model answers with NaN, so it cannot be scored.")
            if scores.shape[1] > 1:
                return np.stack([self._from_scores(scores), scores.max(1)])
            if not self._are_labels(values):
                return np.stack([np.full(images, np.nan), scores[:, 0]])
            classes = self._from_labels(scores[:, 0])
        if self.narrow:
            raise PubDefError("'narrow' needs scores, and the model answers with labels. Remove 'narrow'.")
        return np.stack([classes, np.zeros(images)])

    def settle(self, read: np.ndarray) -> np.ndarray:
        """The classes. Lone scores are probabilities until one outside [0, 1] shows them to be logits."""
        classes, scores = read[0].copy(), read[1]
        if (lone := np.isnan(classes)).any():
            if ((scores[lone] < 0) | (scores[lone] > 1)).any():
                self.answer = "logits"
            second = scores[lone] > (0 if self.answer == "logits" else 0.5)
            classes[lone] = self._as_classes(second.astype(int), 2)
        return classes.astype(np.int32)
