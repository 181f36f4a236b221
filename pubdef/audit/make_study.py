"""A study for a user's own images and model. The model and every source are tried before it is written."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pubdef.audit.backbones import SCRATCH, Keys, Sources, choose, find_ancestors, named, source_keys
from pubdef.audit.recipe import DEPLOYED, audit_study, default_epsilon, substitutes
from pubdef.audit.split import kept_share, refuse_learnt_images
from pubdef.inputs import hubs
from pubdef.inputs.data.dataset import Dataset
from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.pixels import DEFAULT, with_defaults
from pubdef.inputs.data.prepare import first_size, task_of
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.readers.function import with_saved_copy
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.shapes import task_shape
from pubdef.inputs.data.splits import AUDIT_TEST_SHARE
from pubdef.inputs.data.transforms import transform_of
from pubdef.inputs.models import ancestry
from pubdef.inputs.models.deployed import show_refusal
from pubdef.inputs.models.extras import require_packages
from pubdef.inputs.models.fetch import fetched, named_in_errors
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.alternatives import Pictures, Subject
from pubdef.jobs.setup_check import as_options, verify
from pubdef.study.lineage import TARGET_KEYS
from pubdef.study.schema import Study
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.progress import say
from pubdef_core.validation import validate

LEAST_TO_SPLIT = 20
STAND_INS = (
    "No public backbone could be had, so the sources are small networks trained here from scratch. Attacks "
    "from a real public model may do far more harm."
)
PUBLIC = (
    "The model is on a hub, so the figure counts attacks with its own weights. If its repository is private, "
    "audit a saved copy."
)


@dataclass
class AuditOptions:
    data: Keys
    model: Keys
    harden: bool | None
    """None means if that can be done."""
    epsilon: str | None = None
    backbone: str | None = None
    sources: dict[str, Keys | str] = field(default_factory=dict)
    """A model's keys, or a public backbone's name. They join the ancestor and the default backbones."""
    previous: Keys | None = None
    seed: int = 0
    default_sources: bool = True
    results: Path | None = None
    """The folder of earlier audits."""


@dataclass
class Tried:
    """A model that has been loaded, and what it shows of itself."""

    model: SingleModel
    weights: ancestry.Matrices = field(default_factory=dict)
    input_size: tuple[int, int] | None = None
    trainable: bool = False


def _spec(keys: Keys) -> ModelSpec:
    return validate(
        ModelSpec, {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
    )


def _following(spec: ModelSpec, images: DataSpec, dataset: Dataset) -> Keys:
    """The data's keys that the model decides, as far as the user has not: its size, channels and crop."""
    require_packages([spec])
    usual, saved = task_shape(dataset, images), first_size(dataset, images)
    wanted: tuple[int | None, ...] = (
        None,
        *(spec.input_size if spec.input_size and saved != usual[1:] else ()),
    )
    keys: Keys = {}
    if spec.file:
        with tempfile.TemporaryDirectory() as scratch, named_in_errors(spec):
            task = Task(classes=dataset.classes.names, shape=usual)
            published = hubs.module("file").load(spec, task, Path(scratch))
        wanted = published.shape if all(published.shape) else (published.shape[0], *wanted[1:])
        if published.decoding and not images.sets_geometry and not spec.preprocess:
            keys = published.decoding.settings()
    if spec.preprocess or not (spec.input_size or spec.adapt):
        with named_in_errors(spec):
            own = transform_of(spec, saved)
        wanted = (1 if own.grey else 3, *own.size) if own else wanted
    keys |= {"channels": wanted[0]} if wanted[0] not in (None, usual[0]) else {}
    return keys | ({"image_size": list(wanted[1:])} if wanted[1:] not in ((), usual[1:]) else {})


def _check(model: SingleModel, spec: ModelSpec, images: DataSpec, task: Task) -> None:
    # The command outlives its jobs, and a process that has used a GPU keeps memory on it until it ends.
    device = torch.device("cpu")
    pictures = Pictures(images, spec, task)
    rows = np.arange(len(pictures.labels))
    show_refusal(model)
    subject = Subject(model, task, pictures({}, rows), device, pictures)
    answers = subject.answers({}, rows)
    accuracy = np.mean(answers == pictures.labels)
    opening = "With no attack and no threshold" if spec.abstain_below else "With no attack"
    say(f"{opening}, the model gets {accuracy:.1%} of {len(rows)} images right.")
    verify(
        "The model",
        answers,
        pictures.labels,
        task,
        spec,
        lambda: subject,
        as_options,
        is_final=pictures.are_all,
    )


def _announce(study: Keys, task: Task, picked: Sources) -> None:
    found, (_, height, width) = dataset_info(validate(DataSpec, study["data"])), task.shape
    way = with_defaults(task.decoding or DEFAULT, task.shape)
    crop = {"stretch": "stretched", "centre": "scaled and cut to the centre", "own": "prepared by the model"}
    share = f", keeping the middle {way.crop_share:.1%}" if way.crop != "own" and way.crop_share != 1 else ""
    names = (str(keys.get("timm") or keys.get("huggingface")) for keys in picked.ancestors.values())
    ancestor = " and ".join(names) or "none that is known"
    say(
        f"Auditing {found.sizes['test']:,} test images of {height}×{width} pixels, at a budget of "
        f"{study['epsilon']}. Pictures are {crop[str(way.crop)]}{share}. Ancestor: {ancestor}."
    )
    if found.copies:
        say(f"{found.copies:,} more are copies or near-copies of other images, and are left out.")


def _try(spec: ModelSpec, task: Task) -> Tried:
    require_packages([spec])
    with tempfile.TemporaryDirectory() as scratch:
        model = fetched(spec, task, Path(scratch))[0].eval()
    example = torch.rand(1, *task.shape)
    if spec.predict:
        return Tried(model)
    if spec.answers_only:
        file = Path(str(spec.file))
        _, _, height, width = model.preprocess(example).shape
        return Tried(model, ancestry.of_onnx(file), ancestry.onnx_input_size(file) or (height, width))
    frozen = InferenceCopy(model, example, torch.float32, rewrite=False, check_gradient=True)
    return Tried(
        model, ancestry.of_module(model), ancestry.input_size(model, example), not frozen.no_gradient
    )


def _sources(options: AuditOptions, spec: ModelSpec, tried: Tried, task: Task) -> Sources:
    picked = choose(
        task,
        tried.weights if spec.is_private else {},
        input_size=tried.input_size,
        backbone=options.backbone,
        origin=spec.timm if spec.weights else None,
        defaults=options.default_sources,
    )
    for name, source in options.sources.items():
        if not isinstance(source, str) and not _try(_spec(source), task).trainable:
            raise PubDefError(f"The source {name} has no gradient, so it can only be a target.")
        picked.add(name, source_keys(named(source), task) if isinstance(source, str) else source)
    if not spec.is_private:
        itself = {spec.hub: getattr(spec, spec.hub)}
        picked.defaults = {name: keys for name, keys in picked.defaults.items() if keys != itself}
        if picked.ancestor:
            picked.added["backbone"] = picked.ancestor
        picked.add_ancestor({key: value for key, value in options.model.items() if key not in TARGET_KEYS})
        picked.notes.append(PUBLIC)
    return picked


def _previous(options: AuditOptions, keys: Keys, tried: Tried, picked: Sources, task: Task) -> Keys:
    """Its entry under `defenses`. It may come from other backbones, which then are sources too."""
    entry = {"method": "pretrained", "model": keys}
    own, saved = transform_of(_spec(keys), task.shape[1:]), (task.decoding or DEFAULT).settings()
    if own and (own.size != task.shape[1:] or not own.decoding.settings().items() <= saved.items()):
        picked.notes.append(
            "The previous model has another size or crop. Both are scored on the deployed model's pictures, "
            "so audit it by itself for its exact figures."
        )
    scratch = options.backbone == SCRATCH
    hints = [options.backbone] if options.backbone and not scratch else []
    names: list[str] = []
    for match in find_ancestors(
        tried.weights, hints, picked, downloads=options.default_sources or not scratch
    ):
        source = source_keys(match, task, tried.input_size)
        known = [name for name, ancestor in picked.ancestors.items() if ancestor == source]
        suffix = f"-{len(names) + 1}" if names else ""
        names.append(known[0] if known else picked.add(f"previous-ancestor{suffix}", source))
    if names:
        return entry | {"ancestor": names[0]}
    if picked.ancestor and not tried.weights:
        return entry | {"ancestor": "ancestor"}
    return entry | ({"ancestor": False} if scratch else {})


def _hardens(options: AuditOptions, tried: Tried, images: DataSpec, can_train: bool) -> bool:
    if options.harden is None:
        return tried.trainable and can_train and not images.labels
    if options.harden and not tried.trainable:
        raise PubDefError("Hardening needs a model with a gradient, such as a torch network.")
    if options.harden and not can_train:
        raise PubDefError("Hardening needs images to train on.")
    return options.harden


def _use_stand_ins(picked: Sources, task: Task, can_train: bool) -> None:
    if not can_train:
        problem = "No public backbone could be fetched, and there are too few images to train stand-ins on."
        raise PubDefError(" ".join([problem, *picked.doubts, *picked.notes]))
    picked.defaults = substitutes(task.shape)
    picked.doubts.insert(0, STAND_INS)


def _from_function(options: AuditOptions) -> dict[str, Any]:
    """The study is made on the saved copy of the dataset. It names the function, so that it never ages."""
    data = dict(options.data)
    function = data.pop("function")
    saved = with_saved_copy(validate(DataSpec, data | {"function": str(function)}))
    study = make_study(replace(options, data=data | {"folder": saved.folder}))
    del study["data"]["folder"]
    return study | {"data": {"function": function} | study["data"]}


def make_study(options: AuditOptions) -> dict[str, Any]:
    """The study's keys."""
    if "function" in options.data:
        return _from_function(options)
    spec = _spec(options.model)
    images = validate(DataSpec, options.data)
    dataset = read_dataset(images)
    data = _following(spec, images, dataset) | options.data
    images = validate(DataSpec, data)
    task = task_of(dataset, images, spec)
    top = {"data": data, "epsilon": options.epsilon or default_epsilon(task.shape), "seed": options.seed}
    deployed = {DEPLOYED: {"method": "pretrained", "model": spec}}
    # A mistake in these keys shows before anything is downloaded.
    validate(Study, top | {"sources": substitutes(task.shape), "defenses": deployed})

    tried = _try(spec, task)
    previous = _try(_spec(options.previous), task) if options.previous else None
    splittable = "train" not in dataset.parts and dataset_info(images).sizes["test"] >= LEAST_TO_SPLIT
    can_train = "train" in dataset.parts or splittable
    harden = _hardens(options, tried, images, can_train)

    learnt = tried.model.learnt
    if previous:
        learnt |= previous.model.learnt
    if splittable and not images.test_share:
        share = kept_share(dataset, images, learnt, options.results, hardens=harden)
        if share:
            data["test_share"] = share
            images = validate(DataSpec, data)
    refuse_learnt_images(dataset, images, learnt, None if harden else options.results)
    if not (spec.predict or spec.adapt):
        _check(tried.model, spec, images, task)

    picked = _sources(options, spec, tried, task)
    earlier = {}
    if options.previous and previous:
        earlier["previous"] = _previous(options, options.previous, previous, picked, task)
    if not picked.singles:
        _use_stand_ins(picked, task, can_train)
        if splittable:
            data.setdefault("test_share", AUDIT_TEST_SHARE)
    training = dataset_info(validate(DataSpec, data)).sizes["train"]
    scratch = options.backbone == SCRATCH
    keys = audit_study(picked, options.model, training_images=training, harden=harden, scratch=scratch)
    keys["defenses"] |= earlier
    _announce(top, task, picked)
    return top | keys
