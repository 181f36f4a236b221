"""What a function answers, where it may also refuse."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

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

_SURE = (1.0, 1.0, 0.0)


def _stated_confidence(item: Any) -> float | None:
    """The score that comes beside a label, or beside the best of several."""
    tops = item if isinstance(item, list | tuple) else [item]
    stated = [top[key] for top in tops if isinstance(top, Mapping) for key in SCORE_KEYS if key in top]
    return max((float(value) for value in stated if isinstance(value, Real)), default=None)


def _scores(item: Any) -> np.ndarray:
    if isinstance(item, Mapping):
        named = [key for key in ANSWER_NAMES if key in item]
        return _scores(item[named[0]] if named else list(item.values()))
    scores = np.ravel(item)
    if scores.dtype.kind != "f" and (scores.dtype.kind not in "iu" or len(scores) == 1):
        raise PubDefError(NEEDS_SCORES)
    return scores.astype(float)


def _confidences(item: Any) -> tuple[float, float, float]:
    """If its scores are probabilities, and if they are logits. Then 1 if they can only be logits."""
    stated = _stated_confidence(item)
    if stated is not None:
        share = stated / 100 if stated > 1 else stated
        return share, share, 0.0
    scores = _scores(item)
    if len(scores) > 1 and scores.min() >= 0 and abs(scores.sum() - 100) < 0.5:
        return scores.max() / 100, softmax(scores).max(), 0.0
    outside = float(scores.min() < 0 or scores.max() > 1)
    if len(scores) == 1:
        return max(scores[0], 1 - scores[0]), expit(abs(scores[0])), outside
    return scores.max(), softmax(scores).max(), outside


class RefusingReplies(Replies):
    """Takes the refusals out of a reply, and reads the rest as any other. `classes` may name the refusal."""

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
        if self.task and not self.output:
            widths = output_counts(self.classes, self.task)
            self.output = choose_output(reply, images, widths | {width + 1 for width in widths})
        reply = pick(reply, images, self.output)
        if isinstance(reply, Tensor):
            reply = reply.detach().cpu()
            reply = (reply.double() if reply.is_floating_point() else reply).numpy()
        reply = reply.to_numpy() if hasattr(reply, "to_numpy") else reply
        items = list(reply) if np.iterable(reply) and not isinstance(reply, str) else [reply]
        if len(items) != images:
            raise PubDefError(f"The model gave {len(items)} answers for {images} images. Give one for each.")
        return items

    def _without_refusal(self, item: Any) -> Any:
        """As a model with no such answer would give it. None if it is that answer."""
        answer = plain(item)
        if self.rule.answer is None:
            return np.nan if answer is None else answer
        values = np.ravel(answer)
        if len(values) > 1:
            column = self._column(values)
            if column is None:
                return answer
            return None if values.argmax() == column else np.delete(values, column)
        value = values.tolist()[0]
        if (f"{value:g}" if isinstance(value, float) else str(value)) == self.rule.answer:
            return None
        place = self.rule.output
        takes_a_label = (as_label(self.rule.answer) or 0) >= 0  # As -1 does not.
        if isinstance(value, int) and takes_a_label and place is not None and value >= place:
            return None if value == place else value - 1
        return np.nan if value is None else value

    def _column(self, scores: np.ndarray) -> int | None:
        """The refusal's, if these scores have one for it. Unless the user has placed it, it is the last."""
        place = self.rule.output
        if place is None or len(scores) <= (self.outputs or place) or np.isnan(scores).any():
            return None
        is_placed = place != (self.outputs or place) or place == as_label(self.rule.answer)
        return place if is_placed else len(scores) - 1

    def read(self, reply: Any, images: int) -> np.ndarray:
        """The two rows of any reply, and then the three of its `_confidences`."""
        items = self._items(reply, images)
        answers = list(map(self._without_refusal, items))
        given = [number for number, answer in enumerate(answers) if answer is not None]
        rows = np.tile(np.array([~NO_CLASS, 0, *_SURE])[:, None], images)
        if given:
            rows[:2, given] = super().read([answers[number] for number in given], len(given))
        for number in given if self.rule.below else ():
            rows[2:, number] = _confidences(items[number])
        return rows

    def settle(self, read: np.ndarray) -> np.ndarray:
        """The classes and refusals. Scores are probabilities until one outside [0, 1] shows otherwise."""
        classes = super().settle(read[:2])
        as_probability, as_logit, outside = read[2:]
        if outside.any() and not self.answer:
            self.answer = "logits"
        confidence = as_logit if self.answer == "logits" else as_probability
        return np.where(confidence < (self.rule.below or 0), ~classes, classes).astype(np.int32)
