"""`pubdef_core.audit`: the audit of `pubdef audit`, on a model and tensors of your own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pubdef.audit import backbones, in_process
from pubdef.audit.recipe import DEPLOYED, audit_study
from pubdef.inputs.data.copies import contents_of_array
from pubdef.inputs.data.dataset import Part
from pubdef.inputs.data.learnt import refuse_learnt
from pubdef.inputs.data.settings import DatasetInfo, DataSpec
from pubdef.inputs.data.splits import fair_sample, select_splits
from pubdef.inputs.models import ancestry
from pubdef.inputs.models.abstention_rule import as_label, rule_of, with_refusal
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.alternatives import IMAGES, MEASURED_ON, Keys, Subject
from pubdef.jobs.setup_check import uselessness, verify
from pubdef.plan.plan import Plan
from pubdef.plan.results import SUMMARY, make_plan
from pubdef.report.console import in_words, read_verdict
from pubdef.report.verdict_types import AbstentionFigures, Verdict
from pubdef.run.settings import Settings
from pubdef.study.schema import Study
from pubdef_core import devices
from pubdef_core.attacks.api import check_images
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.abstention import top_classes
from pubdef_core.models.classifier import Classifier
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.settings import Abstention
from pubdef_core.validation import validate

DATA = {"npz": "images"}
CALLER: Keys = {"factory": "caller:model", "accuracy": 0}
"""A study must name its data and its models. These are placeholders for those that the caller holds."""
IMAGENET_CLASSES = 1000
MOST_CLASSES = 100_000
"""The limit on the labels of a function, whose number of outputs is unknown."""
Model = Callable[[Tensor], Any]


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` returns."""

    clean: float
    worst: float
    """Accuracies in percent. `worst` is NaN if no attack was a transfer attack."""
    grid: pd.DataFrame
    warnings: list[str]
    verdict: Verdict
    """What `tables/verdict.json` holds."""

    @property
    def abstention(self) -> AbstentionFigures | None:
        """Of a model that abstains: `right`, `refused` and `wrong`, under `clean` and `attacked`."""
        return self.verdict["defenses"][DEPLOYED].get("abstention")

    @property
    def trusted(self) -> bool:
        """False where `worst` may be far too high. The warnings say why."""
        return self.verdict["trusted"]

    @property
    def passed(self) -> bool | None:
        """Whether it passes `fail_below`, as the command would judge it. None without one."""
        return self.verdict["passed"]

    def __bool__(self) -> bool:
        """So that `assert audit(..., fail_below=50)` fails where the gate does."""
        return self.passed is not False

    def __repr__(self) -> str:
        return "\n\n".join([in_words(self.verdict), *self.verdict["reasons"]])


class Images(NamedTuple):
    """The caller's images as uint8, without copies, and in the order in which they are tested."""

    pixels: np.ndarray
    labels: np.ndarray
    places: np.ndarray
    """Each one's place among the caller's images."""
    checksums: np.ndarray


class Outputs(NamedTuple):
    """What a module returns."""

    classes: int
    are_labels: bool


def _test_images(model: Model, images: Tensor, labels: np.ndarray) -> Images:
    """Round the images and drop their copies. Stop if the model has a record of training on any."""
    pixels = (images.detach().float().clamp(0, 1) * 255).round().byte().cpu().numpy()
    contents = contents_of_array(pixels, labels)
    if isinstance(model, Classifier):
        refuse_learnt(model.learnt, contents.checksums, [f"images[{row}]" for row in range(len(labels))])
    part = Part(labels, lambda *_: iter(()))  # Choosing the split reads no pixels.
    splits = select_splits({"test": part}, validate(DataSpec, DATA), {"test": contents})
    index = splits["test"].index
    return Images(pixels[index], labels[index], index, contents.checksums[index])


def _outputs(model: Model, example: Tensor) -> Outputs | None:
    """Return None for a function, which may be a service, and so is not asked before it must be."""
    if not isinstance(model, nn.Module):
        return None
    copy = InferenceCopy(model, example, torch.float32, rewrite=False)
    return Outputs(copy.classes, any(convention.answer == "labels" for convention in copy.conventions))


def _task(outputs: Outputs | None, example: Tensor, labels: np.ndarray) -> Task:
    """Name each class by its index. A module with a thousand outputs is taken to have ImageNet's classes."""
    limit = MOST_CLASSES
    if outputs:
        limit = outputs.classes
    if labels.min() < 0 or labels.max() >= limit:
        raise PubDefError("labels must be indices of the model's outputs, from 0.")
    count = max(2, int(labels.max()) + 1)
    imagenet_indices = None
    if limit == IMAGENET_CLASSES:
        count = IMAGENET_CLASSES
        imagenet_indices = list(range(count))
    _, channels, height, width = example.shape
    classes = [str(label) for label in range(count)]
    return Task(classes=classes, shape=(channels, height, width), imagenet_indices=imagenet_indices)


def _abstention(spec: ModelSpec, outputs: Outputs | None, task: Task) -> Abstention | None:
    """Return the rule by which the model refuses, with the index of its refusing output if it has one.

    That is the index that `abstain_answer` gives. Otherwise it is a module's last output, or the next index
    after the classes.
    """
    rule = rule_of(spec, with_refusal(None, spec.abstain_answer, task))
    if not rule or rule.output is None:
        return rule
    given = as_label(rule.answer)
    output = max(rule.output, given or 0)
    if outputs and not outputs.are_labels:
        if given in (None, -1):
            output = max(output, outputs.classes - 1)
        if output >= outputs.classes:
            raise PubDefError(
                f"The model has {outputs.classes} outputs, and none is left for abstain_answer."
            )
    return rule.model_copy(update={"output": output})


def _untested(outputs: Outputs | None, task: Task, labels: np.ndarray, rule: Abstention | None) -> list[str]:
    """Name the model's classes that no image has. ImageNet's are seldom all there, and are let off."""
    if task.imagenet_indices:
        return []
    missing = set(range(len(task.classes)))
    if outputs:
        missing |= set(range(outputs.classes))
    missing -= set(labels.tolist())
    if rule:
        missing -= {rule.output}
    return [str(label) for label in sorted(missing)]


def _as_arguments(keys: Keys) -> str:
    """Advise these changes to a caller of `audit`."""
    if "accuracy" in keys:
        return f"pass accuracy={keys['accuracy']}"
    return f"build this into it: {keys}"


def _check(
    model: Any,
    task: Task,
    test: Images,
    device: torch.device,
    stated: float | None,
    rule: Abstention | None,
) -> list[str]:
    """Stop if the model's clean accuracy suggests a wrong set-up. Return any warnings."""
    subject = Subject(model, task, test.pixels, device, None, MEASURED_ON if stated else IMAGES)
    spec = validate(ModelSpec, CALLER | {"accuracy": stated})
    rows = np.arange(len(subject.images))
    labels = test.labels[rows]
    is_module = isinstance(model, nn.Module)
    if rule and not is_module:
        predictor = predictor_of(model, _example(test, device), abstention=rule)
        answers = top_classes(predictor(subject.images)[-1])
    else:
        answers = subject.answers({}, rows)
    if is_module:
        verify("The model", answers, labels, task, spec, lambda: subject, _as_arguments)
    else:  # Other preprocessing is not tried on a function, which may be a service.
        verify("The model", answers, labels, task, spec, spell=_as_arguments)
    useless = uselessness(answers.clip(max=len(task.classes)), labels, task.classes)
    if useless:
        return [useless]
    return []


def _example(test: Images, device: torch.device) -> Tensor:
    return torch.from_numpy(test.pixels[:1]).to(device) / 255


def _public_sources(
    model: Model, example: Tensor, task: Task, backbone: str | None, defaults: bool
) -> backbones.Sources:
    """Pick the model's ancestors and the default backbones. A function shows no weights to compare."""
    if not isinstance(model, nn.Module):
        return backbones.choose(task, {}, backbone=backbone, defaults=defaults)
    weights = ancestry.of_module(model)
    size = ancestry.input_size(model, example)
    return backbones.choose(task, weights, input_size=size, backbone=backbone, defaults=defaults)


def _dataset(task: Task, test: Images, given: int, untested: list[str]) -> DatasetInfo:
    """Describe the data to the planner. `given` counts the caller's images, with their copies."""
    return DatasetInfo(
        classes=len(task.classes),
        shape=task.shape,
        sizes={"test": len(test.labels), "train": 0, "validation": 0, "public": 0},
        copies=given - len(test.labels),
        untested=untested or None,
        fair_sample=fair_sample(test.labels),
        signature="",
    )


def _run(plan: Plan, results: Path) -> Audit:
    """Run the jobs up to the tables, and read the result from those."""
    in_process.make(plan, results, SUMMARY)
    verdict = read_verdict(results)
    assert verdict
    row = verdict["defenses"][DEPLOYED]
    return Audit(
        clean=row["clean"],
        worst=np.nan if row["worst"] is None else row["worst"],
        grid=pd.read_csv(results / "tables/grid.csv"),
        warnings=verdict["warnings"],
        verdict=verdict,
    )


def _fed_on(device: torch.device, model: Model) -> Model:
    """Give a function its images on the device where the caller had them. A module is copied instead."""
    if isinstance(model, nn.Module):
        return model
    return lambda images: model(images.to(device))


def audit(
    model: Callable[[Tensor], Any],
    images: Tensor,
    labels: Tensor,
    epsilon: float = 8 / 255,
    sources: Mapping[str, nn.Module] | None = None,
    seed: int = 0,
    *,
    backbone: str | None = None,
    fail_below: float | None = None,
    default_sources: bool = True,
    accuracy: float | None = None,
    abstain_answer: str | int | None = None,
    abstain_below: float | None = None,
) -> Audit:
    """Measure how `model` fares against transfer attacks on `images`, which are rounded to 8 bits.

    `model` is any callable from [0, 1] NCHW floats to logits, probabilities or labels. `sources` are
    models for the same classes. They join its ancestor and the default backbones, which are downloaded.
    `backbone` names the one that `model` was fine-tuned from, or is "none" if it was trained from scratch.
    `accuracy` is the clean accuracy that you measured, in percent. The audit stops if it measures
    another, and otherwise takes the model's preprocessing as right. 0 skips that check.
    The model refuses by `abstain_answer`, which is a reply or an output's index, and wherever the
    probability of its top class is under `abstain_below`.
    """
    labels = torch.as_tensor(labels)
    check_images(images, labels)
    if not len(images):
        raise PubDefError("There are no images to audit on.")
    validate(Settings, {"fail_below": fail_below})
    spec = validate(ModelSpec, CALLER | {"abstain_answer": abstain_answer, "abstain_below": abstain_below})
    sources = sources or {}
    for name, source in sources.items():
        if not isinstance(source, nn.Module):
            raise PubDefError(f"The source '{name}' must be an nn.Module, since attacks need its gradient.")
    is_module = isinstance(model, nn.Module)
    device = images.device
    if is_module and not devices.gpu_problem():
        device = torch.device("cuda")
    all_labels = labels.long().cpu().numpy()
    test = _test_images(model, images, all_labels)

    # The caller may be inside no_grad, inference_mode or autocast, and none of them suits an attack.
    with torch.inference_mode(False), torch.enable_grad(), devices.autocast(device, torch.float32):
        example = _example(test, device)
        outputs = _outputs(model, example)
        task = _task(outputs, example, all_labels)
        rule = _abstention(spec, outputs, task)
        warnings = _check(model, task, test, device, accuracy, rule)

        picked = _public_sources(model, example, task, backbone, default_sources)
        given = {picked.add(name, CALLER): source for name, source in sources.items()}
        if not picked.singles:
            lost = " ".join([*picked.doubts, *picked.notes])
            raise PubDefError(f"No public backbone could be fetched, so give `sources`. {lost}")
        keys = audit_study(picked, spec.settings(), scratch=backbone == backbones.SCRATCH)
        keys |= {"data": DATA, "epsilon": epsilon, "seed": seed, "white_box": is_module}
        dataset = _dataset(task, test, len(images), _untested(outputs, task, test.labels, rule))
        plan = make_plan(validate(Study, keys), dataset, fail_below=fail_below)

        with in_process.temporary_results(device) as results:
            in_process.supply_images(results, task, test.pixels, test.labels, test.places, test.checksums)
            target = _fed_on(images.device, model)
            in_process.supply_model(results / "defenses" / DEPLOYED, target, warnings, rule)
            for name, source in given.items():
                in_process.supply_model(results / "models" / name, source)
            return _run(plan, results)
