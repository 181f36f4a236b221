"""Reads a function's answers, which may be labels, class names or scores, as the data's classes."""

from collections.abc import Callable, Iterator, Mapping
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


def _score_of(entry: Mapping[str, Any]) -> Any:
    return next((entry[key] for key in SCORE_KEYS if key in entry), 0)


def plain(item: Any) -> Any:
    """Unwrap one image's answer to a name, a label or scores. Services wrap these in many ways."""
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, Mapping) and item:
        named = [key for key in (*LABEL_NAMES, *ANSWER_NAMES) if key in item]
        is_scores = len(item) > 1 and all(isinstance(value, float) for value in item.values())
        if named and not is_scores:
            return plain(item[named[0]])
        if all(isinstance(value, Real) for value in item.values()):
            return plain(max(item, key=lambda name: item[name]))
    if isinstance(item, list | tuple | np.ndarray) and np.iterable(item) and len(item):
        if isinstance(item[0], Mapping):  # The top classes, as transformers' pipeline gives them.
            return plain(max(item, key=_score_of))
        if isinstance(item[0], str | bytes):  # A name alone, or the first of several.
            return plain(item[0])
    return item


class Replies:
    """Reads a model's replies: `read` takes each batch, and `settle` turns them all into classes.

    A class that the `task` lacks becomes `len(task.classes)`. With no task, labels are left as they are.
    """

    def __init__(
        self,
        task: Task | None = None,
        classes: Classes = None,
        answer: AnswerKind | None = None,
        *,
        narrow: bool = False,
        output: str | None = None,
    ) -> None:
        self.task = task
        self.classes = classes
        self.answer = answer
        self.narrow = narrow
        self.output = output
        self.outputs: int | None = None
        self._find: Callable[[str], int | None] = lambda name: None
        self._order: Callable[[int], list[int] | None] = lambda outputs: None
        if task:
            self.outputs = count_outputs(classes, task)
            self._find = cache(class_finder(classes, task))
            self._order = cache(lambda outputs: match_classes(classes, outputs, task))

    def _as_classes(self, chosen: np.ndarray, outputs: int | None) -> np.ndarray:
        """Map the `chosen` outputs, of a model that has this many, to the task's classes."""
        if not outputs:
            return chosen
        order = self._order(outputs)
        if not order:
            return chosen
        table = np.full(outputs, len(order))
        table[order] = range(len(order))
        return table[chosen]

    def _from_names(self, names: list[str]) -> np.ndarray:
        unknown = [name for name in names if self._find(name) is None]
        if unknown:
            raise PubDefError(
                f"The model answers {unknown[0]!r}, which is none of the data's classes. "
                "Correct it, or list every name that the model may answer under its 'classes'.",
                keys=["classes"],
            )
        return np.array([self._find(name) for name in names])

    def _from_labels(self, labels: np.ndarray) -> np.ndarray:
        known = (labels == labels.round()) & (labels >= 0) & (labels < (self.outputs or np.inf))
        if not known.all():
            limit = f" below {self.outputs}" if self.outputs else ""
            raise PubDefError(
                f"The model answers {labels[~known][0]:g}, and a label is a whole number from 0{limit}. "
                "Correct it, or give the model 'classes': a name for each of its labels, in order.",
                keys=["classes"],
            )
        return self._as_classes(labels.astype(int), self.outputs)

    def _from_scores(self, scores: np.ndarray) -> np.ndarray:
        order = self._order(scores.shape[1])
        if self.narrow and order:
            return scores[:, order].argmax(1)
        return self._as_classes(scores.argmax(1), scores.shape[1])

    def _are_labels(self, values: Tensor) -> bool:
        """Whether one number for each image is a label, and not the score of the second of two classes."""
        if self.answer:
            return self.answer == "labels"
        if not values.is_floating_point():
            return True
        if self.task:
            return self.outputs != 2
        return bool((values == values.round()).all() and values.min() >= 0)

    def read(self, reply: Any, images: int) -> np.ndarray:
        """Give two rows: each image's class, and its top score. With a lone score, the class is still NaN."""
        if self.task and not self.output:
            self.output = choose_output(reply, images, output_counts(self.classes, self.task))
        reply = pick(reply, images, self.output)
        if hasattr(reply, "to_numpy"):
            reply = reply.to_numpy()
        is_plain = isinstance(reply, np.ndarray) and reply.dtype.kind not in "OSU"
        if isinstance(reply, list | tuple | np.ndarray | Iterator) and np.iterable(reply) and not is_plain:
            reply = list(map(plain, reply))
        has_items = isinstance(reply, list | np.ndarray) and np.iterable(reply)
        if has_items and len(reply) != images:
            raise PubDefError(f"The model gave {len(reply)} answers for {images} images. Give one for each.")
        if has_items and all(isinstance(item, str) for item in reply):
            classes = self._from_names(list(map(str, reply)))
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
            raise PubDefError(
                "'narrow' needs scores, and the model answers with labels. Remove 'narrow'.", keys=["narrow"]
            )
        return np.stack([classes, np.zeros(images)])

    def settle(self, read: np.ndarray) -> np.ndarray:
        """Turn all that was `read` into classes. Lone scores are logits if any is outside [0, 1]."""
        classes = read[0].copy()
        lone = np.isnan(classes)
        if lone.any():
            scores = read[1][lone]
            if ((scores < 0) | (scores > 1)).any():
                self.answer = "logits"
            threshold = 0 if self.answer == "logits" else 0.5
            is_second = scores > threshold
            classes[lone] = self._as_classes(is_second.astype(int), 2)
        return classes.astype(np.int32)
