"""Whether a model is set up as its owner runs it, told from its answers on clean images."""

import hashlib
import json
import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pubdef.inputs.hubs.metadata import WHOLE_PREPROCESSING
from pubdef.inputs.models.folder import weights_identity
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.alternatives import IMAGES, UNSMOOTHED, Keys, Subject
from pubdef.locations import cache_folder
from pubdef.study.identity import identity, resolved
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.evaluation.significance import chance_of_gain
from pubdef_core.models.batches import ALONE
from pubdef_core.provenance import digest

REVISION = 2
"""Raise it when the check learns a new alternative, so that models are checked again."""
PROBE, FINALISTS, ROUNDS = 16, 3, 3
"""Each alternative meets this many wrong and right answers. The best few meet the rest, and may combine."""
LEAST_GAIN, LEAST_GAIN_IF_DECLARED = 0.03, 0.15
"""What an alternative must gain. Preprocessing that a model declares is believed for longer."""
SHORTFALL = 5.0
"""Points from a stated accuracy that stop a run. A public model gets three standard errors more."""
CAUSES = (
    "The likely causes are the normalisation ('mean' and 'std'), the order of the labels ('classes'), the "
    "input size, the crop and the 'interpolation' of resizing. If the figure is expected, state it as the "
    "model's 'accuracy'."
)


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace(str(1 / 255), "1/255")


def as_keys(keys: Keys) -> str:
    named = (
        f"{'' if key in ModelSpec.model_fields else 'data.'}{key}: {_spelled(v)}" for key, v in keys.items()
    )
    return f"set {', '.join(named)}"


def as_options(keys: Keys) -> str:
    words = []
    for key, value in keys.items():
        name = "model-classes" if key == "classes" else key.replace("_", "-")
        values = [] if isinstance(value, bool) else value if isinstance(value, list) else [value]
        words += [
            f"--{'no-' if value is False else ''}{name}",
            *(v if isinstance(v, str) else _spelled(v) for v in values),
        ]
    return f"add {shlex.join(words)}"


def clearly_better(right: np.ndarray, than: np.ndarray, least: float = LEAST_GAIN) -> bool:
    """Many alternatives are tried, so a small gain needs stronger evidence than a large one."""
    gain = right.mean() - than.mean()
    return bool(gain >= least and chance_of_gain(1.0 * right, 1.0 * than) < min(0.05, gain / 5))


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _fitted_order(predicted: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The class that each answer most often stands for. Answers past `count` are outside the data's."""
    from scipy.optimize import linear_sum_assignment

    confusion = np.eye(count + 1) / 2
    np.add.at(confusion, (predicted, labels), 1)
    return np.append(linear_sum_assignment(confusion[:count, :count], maximize=True)[1], count)


def _orders(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Other meanings of the model's answers, each with the images that it then gets right."""
    for words, key in {
        "timm's order of the classes": _natural,
        "torchvision's order of the classes": None,
        "the classes sorted as a Mac spells them": lambda name: unicodedata.normalize("NFD", name),
    }.items():
        order = np.array([*map(classes.index, sorted(classes, key=key)), len(classes)])
        yield words, order, order[predicted] == labels
    if len(classes) <= len(labels) / 2:
        # An order that is fitted to the answers is judged on images that it was not fitted on.
        right, folds = np.empty(len(labels), bool), np.random.RandomState(0).permutation(len(labels)) % 5
        for own in (folds == fold for fold in range(5)):
            right[own] = (
                _fitted_order(predicted[~own], labels[~own], len(classes))[predicted[own]] == labels[own]
            )
        order = _fitted_order(predicted, labels, len(classes))
        moved = [label for label in np.unique(labels) if order[label] != label]
        gains = [
            np.mean(order[predicted[labels == m]] == m) > np.mean(predicted[labels == m] == m) for m in moved
        ]
        if moved and np.mean(gains) > 0.75:  # Or it only trades a small class for a large one.
            yield "another order of the classes", order, right


def _promising(
    subject: Subject, keys: Keys, order: np.ndarray, labels: np.ndarray, right: np.ndarray
) -> list[tuple[str, Keys]]:
    """The alternatives that do best on a few of the images that are now wrong, and a few that are right."""
    accuracy = right.mean()

    def share_right(more: Keys, rows: np.ndarray) -> float:
        return np.mean(order[subject.answers(keys | more, rows)] == labels[rows]) if len(rows) else 0

    found = []
    for words, more in [*subject.alternatives(accuracy), *subject.resizings(keys, UNSMOOTHED)]:
        with suppress(PubDefError):  # The model refuses such images, so they are not what it lacks.
            mended = share_right(more, np.flatnonzero(~right)[:PROBE])
            kept = share_right(more, np.flatnonzero(right)[:PROBE]) if mended else 0
            hope = (1 - accuracy) * mended + accuracy * kept
            if hope > accuracy:
                found.append((hope, words, more))
    return [(words, more) for _, words, more in sorted(found, key=lambda entry: -entry[0])[:FINALISTS]]


def _may_gain(
    subject: Subject, keys: Keys, order: np.ndarray, labels: np.ndarray, right: np.ndarray, least: float
) -> bool:
    """Whether it would be clearly better if it lost no image. That asks only about the wrong ones."""
    wrong = np.flatnonzero(~right)
    at_best = right.copy()
    at_best[wrong] = order[subject.answers(keys, wrong)] == labels[wrong]
    return clearly_better(at_best, right, least)


def _better_way(
    predicted: np.ndarray, labels: np.ndarray, task: Task, subject: Subject | None, declared: Collection[str]
) -> tuple[list[str], Keys, float]:
    """In words and as keys, the changes that make the model clearly better, and its accuracy with them."""
    said: list[str] = []
    keys: Keys = {}
    order, rows = np.arange(len(task.classes) + 1), np.arange(len(labels))
    for _ in range(ROUNDS):
        right, found = order[predicted] == labels, []
        if not clearly_better(right | True, right):
            break
        for words, other, gets in _orders(predicted, labels, task.classes):
            if clearly_better(gets, right):
                found.append((gets.mean(), words, keys, other, predicted))
        if subject:
            for words, more in _promising(subject, keys, order, labels, right):
                least = LEAST_GAIN_IF_DECLARED if all(key in declared for key in more) else LEAST_GAIN
                with suppress(PubDefError):
                    if _may_gain(subject, keys | more, order, labels, right, least):
                        answers = subject.answers(keys | more, rows)
                        gets = order[answers] == labels
                        if clearly_better(gets, right, least):
                            found.append((gets.mean(), words, keys | more, order, answers))
        if not found:
            break
        _, words, keys, order, predicted = max(found, key=lambda entry: entry[0])
        said.append(words)
    if (order != np.arange(len(order))).any():
        outputs = (subject and subject.config.outputs) or range(len(task.classes))
        keys = keys | {"classes": [task.classes[order[n]] for n in np.argsort(outputs)]}
    return said, keys, float(100 * np.mean(order[predicted] == labels))


def _stated_way(
    subject: Subject, predicted: np.ndarray, labels: np.ndarray, gap: float
) -> tuple[list[str], Keys, float]:
    """The interpolation that gains the `gap` up to a stated accuracy, if one does, and its gain in points.

    A few points are seldom a clear gain by themselves. That they lead to the owner's figure is the evidence.
    """
    rows, found = np.arange(len(labels)), []
    for words, keys in subject.resizings({}):
        with suppress(PubDefError):
            gain = 100 * (np.mean(subject.answers(keys, rows) == labels) - np.mean(predicted == labels))
            if abs(gain - gap) <= gap / 4:
                found.append(([words], keys, float(gain)))
    return min(found, key=lambda way: abs(way[2] - gap), default=([], {}, 0.0))


def complaint(
    measured: float,
    stated: float | None,
    images: int,
    classes: int,
    own: bool = False,
    *,
    is_final: bool = True,
) -> str | None:
    """An owner measured their `own` model on images like these. A public figure may be of others.

    A figure that is not final is about to be measured on more images, so chance may excuse any gap.
    """
    if stated == 0:
        return None
    if stated and own:
        middle = (stated + measured) / 2
        agrees = abs(measured - stated) <= 1 + 2.5 * math.sqrt(middle * (100 - middle) / images)
        if is_final and round(abs(measured - stated), 1) >= SHORTFALL:
            agrees = False
        return None if agrees else f"and not the stated {stated:g}%"
    if stated and measured < stated - SHORTFALL - 3 * math.sqrt(stated * (100 - stated) / images):
        return f"far below its published {stated:g}%"
    chance = 100 / classes
    return (
        f"near the {chance:.3g}% of chance"
        if measured < chance + min(0.1 * (100 - chance), 9 * chance)
        else None
    )


def _record(subject: Subject, spec: ModelSpec, predicted: np.ndarray, labels: np.ndarray) -> Path:
    """An empty file, which says that no other way to run this model on these images was better."""
    pixels = hashlib.sha256(np.ascontiguousarray(subject.images).data).hexdigest()
    model = resolved(identity(spec)), weights_identity(subject.network), subject.config.task.settings()
    name = digest(REVISION, model, pixels, predicted.tolist(), labels.tolist())
    return cache_folder() / "checked" / name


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
    """Stop if these answers seem to be another model's than `spec` means. A `subject` can be asked again."""
    measured, stated = float(100 * np.mean(predicted == labels)), spec.accuracy
    own = spec.is_private and not is_source
    problem = complaint(measured, stated, len(labels), len(task.classes), own, is_final=is_final)
    if stated == 0 or (stated and not problem and (abs(measured - stated) <= 1 or not own)):
        return
    tried = subject() if subject and (problem or (spec.is_private and measured < 100)) else None
    declared = tried.config.options.get("declares", ()) if tried else ()
    declared = (
        WHOLE_PREPROCESSING if spec.preprocess or (spec.has_transform and not spec.weights) else declared
    )
    if "crop" in declared:
        declared = (*declared, "interpolation")
    gap = stated - measured if stated and own else 0
    is_short = gap >= 100 * LEAST_GAIN
    first = predicted[:IMAGES].clip(max=len(task.classes))
    record = None
    if tried and tried.pictures and not problem and not is_short:
        record = _record(tried, spec, first, labels[:IMAGES])
    if record and record.exists():
        return
    said, keys, better = _better_way(first, labels[:IMAGES], task, tried, () if problem else declared)
    if tried and is_short and (not keys or "interpolation" in keys):
        words, resizing, gain = _stated_way(tried, first, labels[:IMAGES], gap)
        if resizing:
            said = words
            keys = resizing
            better = measured + gain
    if record and not keys:
        with suppress(OSError):  # The cache may be read-only.
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    opening = f"{name} gets {measured:.1f}% of {len(labels)} clean images right"
    if keys and (not stated or abs(better - stated) < abs(measured - stated)):
        raise PubDefError(
            f"{opening}, and {better:.1f}% with {' and '.join(said)}.\n"
            f"If that is how it is run, {spell(keys)}\n"
            f"If {measured:.1f}% is its accuracy, {spell({'accuracy': round(measured, 1)})}"
        )
    if problem and (stated or subject):
        causes = f"{ALONE} {CAUSES}" if tried and tried.is_alone else CAUSES
        if spec.abstains:
            causes += " This figure is for its top class, whatever its confidence."
        raise PubDefError(f"{opening}, {problem}. {causes}")


def uselessness(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str | None:
    """Chance is the share of the commonest class, which a constant answer gets."""
    commonest = int(np.bincount(labels).argmax())
    right, constant = predicted == labels, labels == commonest
    if constant.all() or right.mean() > constant.mean() + 0.1 * (1 - constant.mean()):
        return None
    if clearly_better(right, constant, least=0):
        return None
    return (
        f"The model is useless on these images: it gets {right.mean():.0%} right, and always answering "
        f"'{classes[commonest]}' gets {constant.mean():.0%}. Attacks made on it, or against it, say little."
    )
