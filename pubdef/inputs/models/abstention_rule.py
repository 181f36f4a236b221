"""From a model's keys to its rule for refusing."""

import re

from pubdef.inputs.models.labels import Classes
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.settings import Abstention


def as_label(answer: str | None) -> int | None:
    return int(answer) if answer and re.fullmatch(r"-?\d+", answer) else None


def with_refusal(classes: Classes, answer: str | None, task: Task) -> Classes:
    """The names of all the model's outputs. A refusal that they lack comes last, or at its own number."""
    if answer in task.classes:
        raise PubDefError(f"'abstain_answer' is '{answer}', which is one of the data's classes.")
    if answer is None or classes == "imagenet" or answer in (classes or ()):
        return classes
    is_unnamed = not classes or classes == [f"LABEL_{number}" for number in range(len(classes))]
    names = list(task.classes if is_unnamed else classes or ())
    label = as_label(answer)
    names.insert(label if label is not None and label >= 0 else len(names), answer)
    return names


def rule_of(spec: ModelSpec, classes: Classes, outputs: int | None = None) -> Abstention | None:
    """`classes` are those `with_refusal`. A network shows how many `outputs` it has, and a function not."""
    answer = spec.abstain_answer
    if answer is None and spec.abstain_below is None:
        return None
    output = classes.index(answer) if answer is not None and isinstance(classes, list) else None
    if answer is not None and outputs and (output is None or len(classes or ()) != outputs):
        raise PubDefError(
            f"The model has {outputs} outputs, and none is left to mean '{answer}'. Correct "
            "'abstain_answer', or give the model 'classes': a name for each output, in order."
        )
    return Abstention(answer=answer, below=spec.abstain_below, output=output, outputs=outputs)
