"""`pubdef_core.audit`: the audit of `pubdef audit`, on a model and tensors of your own."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from pubdef.plan.results import SUMMARY, make_plan
from pubdef.report.console import VERDICT, in_words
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
"""They stand in the study for what the caller holds. `_check` has seen the model already."""


@dataclass(frozen=True, repr=False)
class Audit:
    clean: float
    worst: float
    """Accuracies in percent. `worst` is NaN if no attack was a transfer attack."""
    grid: pd.DataFrame
    warnings: list[str]
    verdict: dict[str, Any]
    """What `tables/verdict.json` holds."""

    @property
    def abstention(self) -> dict[str, Any] | None:
        """Of a model that abstains: `right`, `refused` and `wrong`, under `clean` and `attacked`."""
        return self.verdict["defenses"][DEPLOYED].get("abstention")

    @property
    def trusted(self) -> bool:
        """False where `worst` may be far too high. The warnings say why."""
        return bool(self.verdict["trusted"])

    @property
    def passed(self) -> bool | None:
        """Whether it passes `fail_below`, as the command would judge it. None without one."""
        return self.verdict["passed"]

    def __bool__(self) -> bool:
        """So that `assert audit(..., fail_below=50)` fails where the gate does."""
        return self.passed is not False

    def __repr__(self) -> str:
        return "\n\n".join([in_words(self.verdict), *self.verdict["reasons"]])


def _outputs(model: Callable[[Tensor], Any], example: Tensor) -> int:
    """0 for a function, which is not asked before it must be."""
    if not isinstance(model, nn.Module):
        return 0
    return InferenceCopy(model, example, torch.float32, rewrite=False).classes


def _untested(outputs: int, task: Task, labels: np.ndarray, rule: Abstention | None) -> list[str]:
    """The model's classes that no image has. ImageNet's thousand are seldom all there, and are let off."""
    if task.imagenet_indices:
        return []
    classes = set(range(max(len(task.classes), outputs)))
    missing = classes - set(labels.tolist()) - {rule.output if rule else None}
    return list(map(str, sorted(missing)))


def _task(outputs: int, example: Tensor, labels: np.ndarray) -> Task:
    """A module with a thousand outputs is taken to have ImageNet's classes."""
    if labels.min() < 0 or labels.max() >= (outputs or 100_000):
        raise PubDefError("labels must be indices of the model's outputs, from 0.")
    classes = range(outputs if outputs == 1000 else max(2, int(labels.max()) + 1))
    _, channels, height, width = example.shape
    indices = list(classes) if outputs == 1000 else None
    return Task(classes=list(map(str, classes)), shape=(channels, height, width), imagenet_indices=indices)


def _abstention(model: Any, spec: ModelSpec, example: Tensor, task: Task) -> Abstention | None:
    """Labels are the model's own indices here, so a refusal is a further one, and by default the next."""
    rule = rule_of(spec, with_refusal(None, spec.abstain_answer, task))
    if not rule or rule.output is None:
        return rule
    output = max(rule.output, as_label(rule.answer) or 0)
    if isinstance(model, nn.Module):
        copy = InferenceCopy(model, example, torch.float32, rewrite=False)
        gives_labels = any(way.answer == "labels" for way in copy.conventions)
        if not gives_labels and as_label(rule.answer) in (None, -1):
            output = max(output, copy.classes - 1)
        if not gives_labels and output >= copy.classes:
            raise PubDefError(f"The model has {copy.classes} outputs, and none is left for abstain_answer.")
    return rule.model_copy(update={"output": output})


def _check(
    model: Any,
    task: Task,
    pixels: np.ndarray,
    labels: np.ndarray,
    device: torch.device,
    stated: float | None,
    rule: Abstention | None,
) -> list[str]:
    """Returns warnings."""

    def spell(keys: Keys) -> str:
        return f"pass accuracy={keys['accuracy']}" if "accuracy" in keys else f"build this into it: {keys}"

    subject, spec = (
        Subject(model, task, pixels, device, None, MEASURED_ON if stated else IMAGES),
        validate(ModelSpec, CALLER | {"accuracy": stated}),
    )
    rows = np.arange(len(subject.images))
    again = (lambda: subject) if isinstance(model, nn.Module) else None  # A function may be a service.
    if rule and not again:
        predictor = predictor_of(model, torch.from_numpy(pixels[:1]).to(device) / 255, abstention=rule)
        answers = top_classes(predictor(subject.images)[-1])
    else:
        answers = subject.answers({}, rows)
    verify("The model", answers, labels[rows], task, spec, again, spell)
    useless = uselessness(answers.clip(max=len(task.classes)), labels[rows], task.classes)
    return [useless] if useless else []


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
    """How `model` fares against transfer attacks on `images`, which are rounded to 8 bits.

    `model` is any callable from [0, 1] NCHW floats to logits, probabilities or labels. `sources` are
    models for the same classes. They join its ancestor and the default backbones, which are downloaded.
    `backbone` names the one that `model` was fine-tuned from, or is "none" if it was trained from scratch.
    `accuracy` is the clean accuracy that you measured, in percent. It settles doubts about the set-up.
    The model refuses by `abstain_answer`, which is a reply or an output's index, and wherever the
    probability of its top class is under `abstain_below`.
    """
    check_images(images, labels := torch.as_tensor(labels))
    if not len(images):
        raise PubDefError("There are no images to audit on.")
    validate(Settings, {"fail_below": fail_below})
    own = CALLER | {"abstain_answer": abstain_answer, "abstain_below": abstain_below}
    spec = validate(ModelSpec, own)
    if wrong := [name for name, source in (sources or {}).items() if not isinstance(source, nn.Module)]:
        raise PubDefError(f"The source '{wrong[0]}' must be an nn.Module, since attacks need its gradient.")
    is_module, y = isinstance(model, nn.Module), labels.long().cpu().numpy()
    device = torch.device("cuda") if is_module and not devices.gpu_problem() else images.device
    pixels = (images.detach().float().clamp(0, 1) * 255).round().byte().cpu().numpy()
    contents = contents_of_array(pixels, y)
    if isinstance(model, Classifier):
        refuse_learnt(model.learnt, contents.checksums, [f"images[{row}]" for row in range(len(y))])
    part = Part(y, lambda *_: iter(()))
    order = select_splits({"test": part}, validate(DataSpec, DATA), {"test": contents})["test"].index
    pixels = pixels[order]

    # The caller may be inside no_grad, inference_mode or autocast, and none of them suits an attack.
    with torch.inference_mode(False), torch.enable_grad(), devices.autocast(device, torch.float32):
        example = torch.from_numpy(pixels[:1]).to(device) / 255
        outputs = _outputs(model, example)
        task = _task(outputs, example, y)
        scratch = backbone == backbones.SCRATCH
        rule = _abstention(model, spec, example, task)
        warnings = _check(model, task, pixels, y[order], device, accuracy, rule)
        weights, size = {}, None
        if isinstance(model, nn.Module):
            weights, size = ancestry.of_module(model), ancestry.input_size(model, example)
        picked = backbones.choose(task, weights, input_size=size, backbone=backbone, defaults=default_sources)
        given = {Path("models", picked.add(name, CALLER)): source for name, source in (sources or {}).items()}
        if not picked.singles:
            lost = " ".join([*picked.doubts, *picked.notes])
            raise PubDefError(f"No public backbone could be fetched, so give `sources`. {lost}")
        keys = audit_study(picked, spec.settings(), scratch=scratch)
        study = validate(
            Study, keys | {"data": DATA, "epsilon": epsilon, "seed": seed, "white_box": is_module}
        )
        sizes: Any = {"test": len(order), "train": 0, "validation": 0, "public": 0}
        dataset = DatasetInfo(
            classes=len(task.classes),
            shape=task.shape,
            sizes=sizes,
            copies=len(y) - len(order),
            untested=_untested(outputs, task, y[order], rule) or None,
            fair_sample=fair_sample(y[order]),
            signature="",
        )
        plan = make_plan(study, dataset, fail_below=fail_below)
        target = model if is_module else lambda x: model(x.to(images.device))
        with in_process.temporary_results(device) as results:
            in_process.supply_images(results, task, pixels, y[order], order, contents.checksums[order])
            in_process.supply_model(results / "defenses" / DEPLOYED, target, warnings, rule)
            for path, source in given.items():
                in_process.supply_model(results / path, source)
            in_process.make(plan, results, SUMMARY)
            grid, verdict = (
                pd.read_csv(results / "tables/grid.csv"),
                json.loads((results / VERDICT).read_bytes()),
            )
    row = verdict["defenses"][DEPLOYED]
    return Audit(
        row["clean"], np.nan if row["worst"] is None else row["worst"], grid, verdict["warnings"], verdict
    )
