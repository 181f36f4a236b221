"""Turns a model's `abstain_answer` and `abstain_below` into its rule for refusing to answer."""

import re

from pubdef.inputs.models.labels import Classes
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.settings import Abstention


def as_label(answer: str | None) -> int | None:
    """The refusal as a number, if it is one, such as -1."""
    if answer and re.fullmatch(r"-?\d+", answer):
        return int(answer)
    return None


def with_refusal(classes: Classes, answer: str | None, task: Task) -> Classes:
    """The names of all the model's outputs, including the refusal `answer`.

    If `classes` lacks it, it is put last, or at its own position if it is a number.
    """
    if answer in task.classes:
        raise PubDefError(
            f"'abstain_answer' is '{answer}', which is one of the data's classes.", keys=["abstain_answer"]
        )
    if answer is None or classes == "imagenet" or answer in (classes or ()):
        return classes
    if not classes or classes == [f"LABEL_{number}" for number in range(len(classes))]:
        names = list(task.classes)
    else:
        names = list(classes)
    label = as_label(answer)
    if label is not None and label >= 0:
        names.insert(label, answer)
    else:
        names.append(answer)
    return names


def rule_of(spec: ModelSpec, classes: Classes, outputs: int | None = None) -> Abstention | None:
    """The model's rule for refusing, or None if it never refuses.

    `classes` comes from `with_refusal`. `outputs` is a network's number of outputs, and None for a function.
    """
    answer = spec.abstain_answer
    if answer is None and spec.abstain_below is None:
        return None
    output = None
    if answer is not None and isinstance(classes, list):
        output = classes.index(answer)
    if answer is not None and outputs and (output is None or len(classes or ()) != outputs):
        raise PubDefError(
            f"The model has {outputs} outputs, and none is left to mean '{answer}'. Correct "
            "'abstain_answer', or give the model 'classes': a name for each output, in order.",
            keys=["abstain_answer", "classes"],
        )
    return Abstention(answer=answer, below=spec.abstain_below, output=output, outputs=outputs)
