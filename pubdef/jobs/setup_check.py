"""Checks that a model is set up as its owner runs it, from its answers on clean images.

A wrong normalisation, crop or class order lowers the accuracy. So the usual alternatives are tried, and the
run stops if one is clearly better.
"""

import hashlib
import json
import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pubdef.inputs.hubs.metadata import WHOLE_PREPROCESSING
from pubdef.inputs.models.folder import weights_identity
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.alternatives import IMAGES, UNSMOOTHED, Alternative, Keys, Subject
from pubdef.locations import cache_folder
from pubdef.study.identity import identity, resolved
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.evaluation.significance import chance_of_gain
from pubdef_core.models.batches import ALONE
from pubdef_core.provenance import digest

REVISION = 2
"""Raise it when the check learns a new alternative, so that models are checked again."""
PROBE = 16
"""Each alternative is first tried on this many images that the model gets wrong, and as many right ones."""
FINALISTS = 3
"""So many of the best alternatives are then tried on all the images."""
ROUNDS = 3
"""At most so many alternatives are combined."""
FOLDS = 5
LEAST_GAIN = 0.03
"""The share of the images that an alternative must gain."""
LEAST_GAIN_IF_DECLARED = 0.15
"""The same, where the alternative contradicts preprocessing that the model declares."""
SHORTFALL = 5.0
"""Points from a stated accuracy that stop a run. A public model gets three standard errors more."""
CAUSES = (
    "The likely causes are the normalisation ('mean' and 'std'), the order of the labels ('classes'), the "
    "input size, the crop and the 'interpolation' of resizing. If the figure is expected, state it as the "
    "model's 'accuracy'."
)


@dataclass(frozen=True)
class _Setup:
    """One way to run the model, and its answers on the test images."""

    labels: np.ndarray
    predicted: np.ndarray
    """Its answers under `keys`, before `order` is applied."""
    order: np.ndarray
    """The class that each answer stands for. The last entry is for answers outside the data's classes."""
    keys: Keys
    changes: tuple[str, ...] = ()
    """How it differs from the study's setup, in words."""

    @property
    def right(self) -> np.ndarray:
        return self.order[self.predicted] == self.labels

    def right_with(self, subject: Subject, more: Keys, rows: np.ndarray) -> np.ndarray:
        """Which of these rows the model gets right with `more` keys changed."""
        return self.order[subject.answers(self.keys | more, rows)] == self.labels[rows]


class _Candidate(NamedTuple):
    accuracy: float
    """For a fitted order of the classes this is cross-validated, so it may be below the setup's own."""
    setup: _Setup


class _Advice(NamedTuple):
    """The changes that make a model better, in words and as keys, and its accuracy with them in percent."""

    changes: Sequence[str]
    keys: Keys
    accuracy: float


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace(str(1 / 255), "1/255")


def as_keys(keys: Keys) -> str:
    """Advise these changes to a study, as in "set bgr: true, data.image_size: 64"."""
    settings = []
    for key, value in keys.items():
        if key in ModelSpec.model_fields:
            settings.append(f"{key}: {_spelled(value)}")
        else:
            settings.append(f"data.{key}: {_spelled(value)}")
    return f"set {', '.join(settings)}"


def _as_argument(value: object) -> str:
    if isinstance(value, str):
        return value
    return _spelled(value)


def as_options(keys: Keys) -> str:
    """Advise these changes to `pubdef audit`, as in "add --bgr --image-size 64"."""
    words = []
    for key, value in keys.items():
        name = "model-classes" if key == "classes" else key.replace("_", "-")
        if value is True:
            words.append(f"--{name}")
        elif value is False:
            words.append(f"--no-{name}")
        elif isinstance(value, list):
            words += [f"--{name}", *map(_as_argument, value)]
        else:
            words += [f"--{name}", _as_argument(value)]
    return f"add {shlex.join(words)}"


def clearly_better(right: np.ndarray, than: np.ndarray, least: float = LEAST_GAIN) -> bool:
    """Whether the first answers gain at least the share `least` on the second, and not by chance.

    Many alternatives are tried, so a small gain needs stronger evidence than a large one.
    """
    gain = right.mean() - than.mean()
    return bool(gain >= least and chance_of_gain(1.0 * right, 1.0 * than) < min(0.05, gain / 5))


def _natural(name: str) -> list[int | str]:
    """A sort key that puts "class2" before "class10", as timm's does."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _fitted_order(predicted: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The class that each answer most often stands for. Answers past `count` are outside the data's."""
    from scipy.optimize import linear_sum_assignment

    confusion = np.eye(count + 1) / 2
    np.add.at(confusion, (predicted, labels), 1)
    return np.append(linear_sum_assignment(confusion[:count, :count], maximize=True)[1], count)


def _cross_validated(predicted: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Which images are right under an order that was fitted on the other folds."""
    right = np.empty(len(labels), bool)
    folds = np.random.RandomState(0).permutation(len(labels)) % FOLDS
    for fold in range(FOLDS):
        held_out = folds == fold
        order = _fitted_order(predicted[~held_out], labels[~held_out], count)
        right[held_out] = order[predicted[held_out]] == labels[held_out]
    return right


def _helps_moved_classes(order: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> bool:
    """Whether most of the classes that the order moves gain by it. If not, it trades small ones for large."""
    gains = []
    for label in np.unique(labels):
        if order[label] != label:
            answers = predicted[labels == label]
            gains.append(np.mean(order[answers] == label) > np.mean(answers == label))
    return bool(gains and np.mean(gains) > 0.75)


def _orders(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Other orders of the classes: each in words, as an array, and with the images that it gets right."""
    sort_keys = {
        "timm's order of the classes": _natural,
        "torchvision's order of the classes": None,
        "the classes sorted as a Mac spells them": lambda name: unicodedata.normalize("NFD", name),
    }
    for words, key in sort_keys.items():
        order = np.array([*map(classes.index, sorted(classes, key=key)), len(classes)])
        yield words, order, order[predicted] == labels
    if len(classes) <= len(labels) / 2:
        order = _fitted_order(predicted, labels, len(classes))
        if _helps_moved_classes(order, predicted, labels):
            yield "another order of the classes", order, _cross_validated(predicted, labels, len(classes))


def _better_orders(setup: _Setup, classes: Sequence[str]) -> Iterator[_Candidate]:
    for words, order, right in _orders(setup.predicted, setup.labels, classes):
        if clearly_better(right, setup.right):
            yield _Candidate(right.mean(), replace(setup, order=order, changes=(*setup.changes, words)))


def _promising(setup: _Setup, subject: Subject) -> list[Alternative]:
    """The alternatives that do best on a few of the images that are now wrong, and a few that are right."""
    accuracy = setup.right.mean()
    wrong_rows = np.flatnonzero(~setup.right)[:PROBE]
    right_rows = np.flatnonzero(setup.right)[:PROBE]

    def share_right(more: Keys, rows: np.ndarray) -> float:
        if not len(rows):
            return 0
        return setup.right_with(subject, more, rows).mean()

    found = []
    for words, more in [*subject.alternatives(accuracy), *subject.resizings(setup.keys, UNSMOOTHED)]:
        with suppress(PubDefError):  # The model refuses such images, so they are not what it lacks.
            mended = share_right(more, wrong_rows)
            if not mended:
                continue
            estimate = (1 - accuracy) * mended + accuracy * share_right(more, right_rows)
            if estimate > accuracy:
                found.append((estimate, words, more))
    found.sort(key=lambda entry: -entry[0])
    return [(words, more) for _, words, more in found[:FINALISTS]]


def _may_gain(setup: _Setup, subject: Subject, more: Keys, least: float) -> bool:
    """Whether `more` would be clearly better if it lost no image. That runs only the wrong ones."""
    wrong = np.flatnonzero(~setup.right)
    at_best = setup.right.copy()
    at_best[wrong] = setup.right_with(subject, more, wrong)
    return clearly_better(at_best, setup.right, least)


def _better_preprocessing(setup: _Setup, subject: Subject, declared: Collection[str]) -> list[_Candidate]:
    found = []
    for words, more in _promising(setup, subject):
        least = LEAST_GAIN
        if all(key in declared for key in more):
            least = LEAST_GAIN_IF_DECLARED
        with suppress(PubDefError):
            if not _may_gain(setup, subject, more, least):
                continue
            keys = setup.keys | more
            predicted = subject.answers(keys, np.arange(len(setup.labels)))
            other = replace(setup, predicted=predicted, keys=keys, changes=(*setup.changes, words))
            if clearly_better(other.right, setup.right, least):
                found.append(_Candidate(other.right.mean(), other))
    return found


def _better_way(
    predicted: np.ndarray, labels: np.ndarray, task: Task, subject: Subject | None, declared: Collection[str]
) -> _Advice:
    """Add the best change in each round, for as long as one is clearly better. The keys may stay empty."""
    same_order = np.arange(len(task.classes) + 1)
    setup = _Setup(labels, predicted, same_order, keys={})
    for _ in range(ROUNDS):
        if not clearly_better(np.ones(len(labels), bool), setup.right):
            break  # Even a perfect model would not be clearly better.
        candidates = list(_better_orders(setup, task.classes))
        if subject:
            candidates += _better_preprocessing(setup, subject, declared)
        if not candidates:
            break
        setup = max(candidates, key=lambda candidate: candidate.accuracy).setup
    keys = setup.keys
    if (setup.order != same_order).any():
        outputs = (subject and subject.config.outputs) or range(len(task.classes))
        keys = keys | {"classes": [task.classes[setup.order[n]] for n in np.argsort(outputs)]}
    return _Advice(setup.changes, keys, float(100 * np.mean(setup.right)))


def _stated_way(
    subject: Subject, predicted: np.ndarray, labels: np.ndarray, measured: float, gap: float
) -> _Advice | None:
    """The interpolation that closes the `gap` from the `measured` accuracy to the stated one, if any does.

    A few points are seldom a clear gain by themselves. That they lead to the owner's figure is the evidence.
    """
    rows = np.arange(len(labels))
    best = None
    least_miss = math.inf
    for words, keys in subject.resizings({}):
        with suppress(PubDefError):
            accuracy = np.mean(subject.answers(keys, rows) == labels)
            gain = float(100 * (accuracy - np.mean(predicted == labels)))
            miss = abs(gain - gap)
            if miss <= gap / 4 and miss < least_miss:
                best = _Advice([words], keys, measured + gain)
                least_miss = miss
    return best


def complaint(
    measured: float,
    stated: float | None,
    images: int,
    classes: int,
    own: bool = False,
    *,
    is_final: bool = True,
) -> str | None:
    """What is wrong with a `measured` accuracy in percent, as the end of a sentence. None if it is fine.

    A user's `own` model must match the `stated` figure closely, since they measured it on images like these.
    A published figure may be of other images. A figure that is not final is about to be measured on more
    images, so chance may excuse any gap.
    """
    if stated == 0:
        return None
    if stated and own:
        middle = (stated + measured) / 2
        agrees = abs(measured - stated) <= 1 + 2.5 * math.sqrt(middle * (100 - middle) / images)
        if is_final and round(abs(measured - stated), 1) >= SHORTFALL:
            agrees = False
        if agrees:
            return None
        return f"and not the stated {stated:g}%"
    if stated and measured < stated - SHORTFALL - 3 * math.sqrt(stated * (100 - stated) / images):
        return f"far below its published {stated:g}%"
    chance = 100 / classes
    if measured < chance + min(0.1 * (100 - chance), 9 * chance):
        return f"near the {chance:.3g}% of chance"
    return None


def _record(subject: Subject, spec: ModelSpec, predicted: np.ndarray, labels: np.ndarray) -> Path:
    """The path of an empty file, which exists if no alternative was better for this model on these images."""
    pixels = hashlib.sha256(np.ascontiguousarray(subject.images).data).hexdigest()
    model = resolved(identity(spec)), weights_identity(subject.network), subject.config.task.settings()
    name = digest(REVISION, model, pixels, predicted.tolist(), labels.tolist())
    return cache_folder() / "checked" / name


def _declared_keys(spec: ModelSpec, subject: Subject | None) -> Collection[str]:
    """The keys of the preprocessing that the model comes with, and that is therefore probably right."""
    declared: Collection[str] = ()
    if spec.preprocess or (spec.has_transform and not spec.weights):
        declared = WHOLE_PREPROCESSING
    elif subject:
        declared = subject.config.options.get("declares", ())
    if "crop" in declared:
        return (*declared, "interpolation")
    return declared


def _causes(spec: ModelSpec, subject: Subject | None) -> str:
    causes = CAUSES
    if subject and subject.is_alone:
        causes = f"{ALONE} {causes}"
    if spec.abstains:
        causes += " This figure is for its top class, whatever its confidence."
    return causes


def verify(
    name: object,
    predicted: np.ndarray,
    labels: np.ndarray,
    task: Task,
    spec: ModelSpec,
    subject: Callable[[], Subject] | None = None,
    spell: Callable[[Keys], str] = as_keys,
    *,
    is_source: bool = False,
    is_final: bool = True,
) -> None:
    """Stop if the `predicted` classes suggest that the model is set up wrongly.

    `subject` loads the model, so that other preprocessing can be tried. `spell` words the advice.
    """
    measured = float(100 * np.mean(predicted == labels))
    stated = spec.accuracy
    own = spec.is_private and not is_source
    problem = complaint(measured, stated, len(labels), len(task.classes), own, is_final=is_final)
    if stated == 0:
        return
    if stated and not problem and (abs(measured - stated) <= 1 or not own):
        return

    tried = None
    if subject and (problem or (spec.is_private and measured < 100)):
        tried = subject()
    gap = 0.0
    if stated and own:
        gap = stated - measured
    is_short = gap >= 100 * LEAST_GAIN
    first_answers = predicted[:IMAGES].clip(max=len(task.classes))
    first_labels = labels[:IMAGES]
    record = None
    if tried and tried.pictures and not problem and not is_short:
        record = _record(tried, spec, first_answers, first_labels)
        if record.exists():
            return

    declared = () if problem else _declared_keys(spec, tried)
    advice = _better_way(first_answers, first_labels, task, tried, declared)
    if tried and is_short and (not advice.keys or "interpolation" in advice.keys):
        advice = _stated_way(tried, first_answers, first_labels, measured, gap) or advice
    if record and not advice.keys:
        with suppress(OSError):  # The cache may be read-only.
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()

    opening = f"{name} gets {measured:.1f}% of {len(labels)} clean images right"
    if advice.keys and (not stated or abs(advice.accuracy - stated) < abs(measured - stated)):
        raise PubDefError(
            f"{opening}, and {advice.accuracy:.1f}% with {' and '.join(advice.changes)}.\n"
            f"If that is how it is run, {spell(advice.keys)}\n"
            f"If {measured:.1f}% is its accuracy, {spell({'accuracy': round(measured, 1)})}"
        )
    if problem and (stated or subject):
        raise PubDefError(
            f"{opening}, {problem}. {_causes(spec, tried)}",
            keys=["mean", "std", "classes", "data.interpolation", "accuracy"],
        )


def uselessness(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str | None:
    """A warning if the model is hardly better than always answering the commonest class, or else None."""
    commonest = int(np.bincount(labels).argmax())
    right = predicted == labels
    constant = labels == commonest
    if constant.all() or right.mean() > constant.mean() + 0.1 * (1 - constant.mean()):
        return None
    if clearly_better(right, constant, least=0):
        return None
    return (
        f"The model is useless on these images: it gets {right.mean():.0%} right, and always answering "
        f"'{classes[commonest]}' gets {constant.mean():.0%}. Attacks made on it, or against it, say little."
    )
