"""Reads the answers of a function that may also refuse to answer."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from torch import Tensor

from pubdef.inputs.models.abstention_rule import as_label
from pubdef.inputs.models.labels import Classes, output_counts
from pubdef.inputs.models.replies import SCORE_KEYS, Replies, plain
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.abstention import NEEDS_SCORES, NO_CLASS
from pubdef_core.models.convention import ANSWER_NAMES, choose_output, pick
from pubdef_core.models.settings import Abstention, AnswerKind


class _Confidence(NamedTuple):
    """The probability of the top class. It is given both ways, as scores may be probabilities or logits."""

    as_probabilities: float
    as_logits: float
    must_be_logits: bool = False


_SURE = _Confidence(1.0, 1.0)


def _stated_confidence(item: Any) -> float | None:
    """The score that comes beside a label, or beside the best of several."""
    tops = item if isinstance(item, list | tuple) else [item]
    stated = [top[key] for top in tops if isinstance(top, Mapping) for key in SCORE_KEYS if key in top]
    return max((float(value) for value in stated if isinstance(value, Real)), default=None)


def _scores(item: Any) -> np.ndarray:
    if isinstance(item, Mapping):
        named = [key for key in ANSWER_NAMES if key in item]
        if named:
            return _scores(item[named[0]])
        return _scores(list(item.values()))
    scores = np.ravel(item)
    if scores.dtype.kind != "f" and (scores.dtype.kind not in "iu" or len(scores) == 1):
        raise PubDefError(NEEDS_SCORES, keys=["abstain_below", "abstain_answer"])
    return scores.astype(float)


def _confidence(item: Any) -> _Confidence:
    stated = _stated_confidence(item)
    if stated is not None:
        if stated > 1:  # It is in percent.
            stated /= 100
        return _Confidence(stated, stated)
    scores = _scores(item)
    are_percent = len(scores) > 1 and scores.min() >= 0 and abs(scores.sum() - 100) < 0.5
    if are_percent:
        return _Confidence(scores.max() / 100, softmax(scores).max())
    must_be_logits = bool(scores.min() < 0 or scores.max() > 1)
    if len(scores) == 1:
        return _Confidence(max(scores[0], 1 - scores[0]), expit(abs(scores[0])), must_be_logits)
    return _Confidence(scores.max(), softmax(scores).max(), must_be_logits)


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)


def _none_as_nan(value: Any) -> Any:
    """A model's own None is a fault, which `Replies` reports for NaN. It must not pass for a refusal."""
    if value is None:
        return np.nan
    return value


class RefusingReplies(Replies):
    """Finds the refusals in a reply, and reads the other answers as `Replies` does.

    `classes` may include the refusal's name.
    """

    def __init__(
        self,
        rule: Abstention,
        task: Task | None = None,
        classes: Classes = None,
        answer: AnswerKind | None = None,
        *,
        output: str | None = None,
    ) -> None:
        if isinstance(classes, list):
            classes = [name for name in classes if name != rule.answer]
        super().__init__(task, classes, answer, output=output)
        self.rule = rule

    def _items(self, reply: Any, images: int) -> list[Any]:
        """Split a reply into one item for each image."""
        if self.task and not self.output:
            widths = output_counts(self.classes, self.task)
            self.output = choose_output(reply, images, widths | {width + 1 for width in widths})
        reply = pick(reply, images, self.output)
        if isinstance(reply, Tensor):
            reply = reply.detach().cpu()
            if reply.is_floating_point():
                reply = reply.double()
            reply = reply.numpy()
        if hasattr(reply, "to_numpy"):
            reply = reply.to_numpy()
        items = [reply]
        if np.iterable(reply) and not isinstance(reply, str):
            items = list(reply)
        if len(items) != images:
            raise PubDefError(f"The model gave {len(items)} answers for {images} images. Give one for each.")
        return items

    def _without_refusal(self, item: Any) -> Any:
        """None if the item is a refusal. Otherwise the answer that a model with no refusal would give."""
        answer = plain(item)
        if self.rule.answer is None:
            return _none_as_nan(answer)
        values = np.ravel(answer)
        if len(values) > 1:
            column = self._column(values)
            if column is None:
                return answer
            if values.argmax() == column:
                return None
            return np.delete(values, column)
        value = values.tolist()[0]
        if _as_text(value) == self.rule.answer:
            return None
        place = self.rule.output
        shifts_later_labels = (as_label(self.rule.answer) or 0) >= 0  # A refusal of -1 does not.
        if isinstance(value, int) and shifts_later_labels and place is not None and value >= place:
            if value == place:
                return None
            return value - 1
        return _none_as_nan(value)

    def _column(self, scores: np.ndarray) -> int | None:
        """The refusal's position among these scores, if it has one. It is last unless the user placed it."""
        place = self.rule.output
        if place is None or len(scores) <= (self.outputs or place) or np.isnan(scores).any():
            return None
        is_placed = place != (self.outputs or place) or place == as_label(self.rule.answer)
        if is_placed:
            return place
        return len(scores) - 1

    def read(self, reply: Any, images: int) -> np.ndarray:
        """Give five rows: the two of `Replies.read`, and then the three fields of `_Confidence`."""
        items = self._items(reply, images)
        answers = list(map(self._without_refusal, items))
        given = [number for number, answer in enumerate(answers) if answer is not None]
        rows = np.tile(np.array([~NO_CLASS, 0, *_SURE])[:, None], images)
        if given:
            rows[:2, given] = super().read([answers[number] for number in given], len(given))
        if self.rule.below:
            for number in given:
                rows[2:, number] = _confidence(items[number])
        return rows

    def settle(self, read: np.ndarray) -> np.ndarray:
        """Turn all that was `read` into classes. A refusal is the complement of its top class, so negative.

        Scores count as probabilities, unless one of them is outside [0, 1].
        """
        classes = super().settle(read[:2])
        as_probability, as_logit, must_be_logits = read[2:]
        if must_be_logits.any() and not self.answer:
            self.answer = "logits"
        confidence = as_logit if self.answer == "logits" else as_probability
        return np.where(confidence < (self.rule.below or 0), ~classes, classes).astype(np.int32)
