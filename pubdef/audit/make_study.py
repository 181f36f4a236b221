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
"""Fewer test images than this are never split to train on some."""
CROPS = {"stretch": "stretched", "centre": "scaled and cut to the centre", "own": "prepared by the model"}
SUBSTITUTES = (
    "No public backbone could be had, so the sources are small networks trained here from scratch. Attacks "
    "from a real public model may do far more harm."
)
PUBLIC = (
    "The model is on a hub, so the figure counts attacks with its own weights. If its repository is private, "
    "audit a saved copy."
)


@dataclass
class AuditOptions:
    """What the user asked for. `data` and `model` hold the keys of those in a study."""

    data: Keys
    model: Keys
    harden: bool | None
    """With None, the model is hardened if that can be done."""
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
    as_text = {key: str(value) for key, value in keys.items() if isinstance(value, Path)}
    return validate(ModelSpec, keys | as_text)


def _data_for_model(spec: ModelSpec, images: DataSpec, dataset: Dataset) -> Keys:
    """Return the data's keys that the model calls for: its size, its channels and its crop.

    Its own preprocessing counts most, then what its file declares, and then its `input_size`.
    """
    require_packages([spec])
    usual = task_shape(dataset, images)
    saved_size = first_size(dataset, images)
    keys: Keys = {}
    channels = None
    size: tuple[int | None, ...] = ()
    if spec.input_size and saved_size != usual[1:]:  # The pictures are resized anyway.
        size = spec.input_size
    if spec.file:
        with tempfile.TemporaryDirectory() as scratch, named_in_errors(spec):
            task = Task(classes=dataset.classes.names, shape=usual)
            declared = hubs.module("file").load(spec, task, Path(scratch))
        channels = declared.shape[0]
        if all(declared.shape):
            size = declared.shape[1:]
        if declared.decoding and not images.sets_geometry and not spec.preprocess:
            keys = declared.decoding.settings()
    if spec.preprocess or not (spec.input_size or spec.adapt):
        with named_in_errors(spec):
            transform = transform_of(spec, saved_size)
        if transform:
            channels = 1 if transform.grey else 3
            size = tuple(transform.size)
    if channels not in (None, usual[0]):
        keys["channels"] = channels
    if size and size != usual[1:]:
        keys["image_size"] = list(size)
    return keys


def _check(model: SingleModel, spec: ModelSpec, images: DataSpec, task: Task) -> None:
    """Print the model's clean accuracy, and stop if that suggests a wrong set-up."""
    # The command outlives its jobs, and a process that has used a GPU keeps memory on it until it ends.
    device = torch.device("cpu")
    pictures = Pictures(images, spec, task)
    rows = np.arange(len(pictures.labels))
    show_refusal(model)
    subject = Subject(model, task, pictures({}, rows), device, pictures)
    answers = subject.answers({}, rows)
    accuracy = np.mean(answers == pictures.labels)
    opening = "With no attack"
    if spec.abstain_below:
        opening += " and no threshold"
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
    """Say what is about to be audited, and how its pictures are prepared."""
    found = dataset_info(validate(DataSpec, study["data"]))
    _, height, width = task.shape
    decoding = with_defaults(task.decoding or DEFAULT, task.shape)
    preparation = CROPS[str(decoding.crop)]
    if decoding.crop != "own" and decoding.crop_share != 1:
        preparation += f", keeping the middle {decoding.crop_share:.1%}"
    names = [str(keys.get("timm") or keys.get("huggingface")) for keys in picked.ancestors.values()]
    ancestor = " and ".join(names) or "none that is known"
    say(
        f"Auditing {found.sizes['test']:,} test images of {height}×{width} pixels, at a budget of "
        f"{study['epsilon']}. Pictures are {preparation}. Ancestor: {ancestor}."
    )
    if found.copies:
        say(f"{found.copies:,} more are copies or near-copies of other images, and are left out.")


def _try(spec: ModelSpec, task: Task) -> Tried:
    """Load a model, and find out what it shows: its weights, its size, and whether it has a gradient."""
    require_packages([spec])
    with tempfile.TemporaryDirectory() as scratch:
        model = fetched(spec, task, Path(scratch))[0].eval()
    example = torch.rand(1, *task.shape)
    if spec.predict:
        return Tried(model)
    if spec.answers_only:
        file = Path(str(spec.file))
        _, _, height, width = model.preprocess(example).shape
        weights = ancestry.of_onnx(file)
        return Tried(model, weights, input_size=ancestry.onnx_input_size(file) or (height, width))
    frozen = InferenceCopy(model, example, torch.float32, rewrite=False, check_gradient=True)
    weights = ancestry.of_module(model)
    return Tried(model, weights, ancestry.input_size(model, example), trainable=not frozen.no_gradient)


def _add_model_itself(picked: Sources, spec: ModelSpec, keys: Keys) -> None:
    """Make a model that anyone can download its own ancestor."""
    itself = {spec.hub: getattr(spec, spec.hub)}
    picked.defaults = {name: default for name, default in picked.defaults.items() if default != itself}
    if picked.ancestor:
        picked.added["backbone"] = picked.ancestor
    picked.add_ancestor({key: value for key, value in keys.items() if key not in TARGET_KEYS})
    picked.notes.append(PUBLIC)


def _sources(options: AuditOptions, spec: ModelSpec, tried: Tried, task: Task) -> Sources:
    """Pick the ancestors and the default backbones, and add the user's own sources."""
    picked = choose(
        task,
        tried.weights if spec.is_private else {},
        input_size=tried.input_size,
        backbone=options.backbone,
        origin=spec.timm if spec.weights else None,
        defaults=options.default_sources,
    )
    for name, source in options.sources.items():
        if isinstance(source, str):
            picked.add(name, source_keys(named(source), task))
        elif _try(_spec(source), task).trainable:
            picked.add(name, source)
        else:
            raise PubDefError(f"The source {name} has no gradient, so it can only be a target.")
    if not spec.is_private:
        _add_model_itself(picked, spec, options.model)
    return picked


def _takes_other_pictures(spec: ModelSpec, task: Task) -> bool:
    """Whether a model's own preprocessing has another size or crop than the task's images."""
    transform = transform_of(spec, task.shape[1:])
    if not transform:
        return False
    stored = (task.decoding or DEFAULT).settings()
    decodes_alike = transform.decoding.settings().items() <= stored.items()
    return transform.size != task.shape[1:] or not decodes_alike


def _add_previous_ancestors(options: AuditOptions, tried: Tried, picked: Sources, task: Task) -> list[str]:
    """Make sure that each ancestor of the previous model is a source, and return their names."""
    scratch = options.backbone == SCRATCH
    hints = []
    if options.backbone and not scratch:
        hints.append(options.backbone)
    matches = find_ancestors(tried.weights, hints, picked, downloads=options.default_sources or not scratch)
    names = []
    for number, match in enumerate(matches, 1):
        source = source_keys(match, task, tried.input_size)
        shared = [name for name, ancestor in picked.ancestors.items() if ancestor == source]
        if shared:
            names.append(shared[0])
        elif number == 1:
            names.append(picked.add("previous-ancestor", source))
        else:
            names.append(picked.add(f"previous-ancestor-{number}", source))
    return names


def _previous(options: AuditOptions, keys: Keys, tried: Tried, picked: Sources, task: Task) -> Keys:
    """Return the previous model's entry under `defenses`, and add the sources that it calls for."""
    if _takes_other_pictures(_spec(keys), task):
        picked.notes.append(
            "The previous model has another size or crop. Both are scored on the deployed model's pictures, "
            "so audit it by itself for its exact figures."
        )
    entry: Keys = {"method": "pretrained", "model": keys}
    ancestors = _add_previous_ancestors(options, tried, picked, task)
    if ancestors:
        entry["ancestor"] = ancestors[0]
    elif picked.ancestor and not tried.weights:
        entry["ancestor"] = "ancestor"
    elif options.backbone == SCRATCH:
        entry["ancestor"] = False
    return entry


def _hardens(options: AuditOptions, tried: Tried, images: DataSpec, can_train: bool) -> bool:
    if options.harden is None:
        return tried.trainable and can_train and not images.labels
    if options.harden and not tried.trainable:
        raise PubDefError("Hardening needs a model with a gradient, such as a torch network.")
    if options.harden and not can_train:
        raise PubDefError("Hardening needs images to train on.")
    return options.harden


def _use_substitutes(picked: Sources, task: Task, can_train: bool) -> None:
    if not can_train:
        problem = "No public backbone could be fetched, and there are too few images to train substitutes on."
        raise PubDefError(" ".join([problem, *picked.doubts, *picked.notes]))
    picked.defaults = substitutes(task.shape)
    picked.doubts.insert(0, SUBSTITUTES)


def _from_function(options: AuditOptions) -> dict[str, Any]:
    """Make the study on a saved copy of the function's dataset.

    The study itself names the function, so that a later run sees any change in what that returns.
    """
    data = dict(options.data)
    function = data.pop("function")
    saved = with_saved_copy(validate(DataSpec, data | {"function": str(function)}))
    study = make_study(replace(options, data=data | {"folder": saved.folder}))
    del study["data"]["folder"]
    return study | {"data": {"function": function} | study["data"]}


def make_study(options: AuditOptions) -> dict[str, Any]:
    """Try the model on the images, pick the sources, and return the study's keys."""
    if "function" in options.data:
        return _from_function(options)
    spec = _spec(options.model)
    images = validate(DataSpec, options.data)
    dataset = read_dataset(images)
    data = _data_for_model(spec, images, dataset) | options.data
    images = validate(DataSpec, data)
    task = task_of(dataset, images, spec)
    top = {"data": data, "epsilon": options.epsilon or default_epsilon(task.shape), "seed": options.seed}
    deployed = {DEPLOYED: {"method": "pretrained", "model": spec}}
    # A mistake in these keys shows before anything is downloaded.
    validate(Study, top | {"sources": substitutes(task.shape), "defenses": deployed})

    tried = _try(spec, task)
    learnt = tried.model.learnt
    previous = None
    if options.previous:
        previous = _try(_spec(options.previous), task)
        learnt |= previous.model.learnt
    splittable = "train" not in dataset.parts and dataset_info(images).sizes["test"] >= LEAST_TO_SPLIT
    can_train = "train" in dataset.parts or splittable
    harden = _hardens(options, tried, images, can_train)

    if splittable and not images.test_share:
        share = kept_share(dataset, images, learnt, options.results, hardens=harden)
        if share:
            data["test_share"] = share
            images = validate(DataSpec, data)
    # A model that is being hardened is not taken for the result of an earlier hardening.
    refuse_learnt_images(dataset, images, learnt, None if harden else options.results)
    if not (spec.predict or spec.adapt):
        _check(tried.model, spec, images, task)

    picked = _sources(options, spec, tried, task)
    compared = {}
    if options.previous and previous:
        compared["previous"] = _previous(options, options.previous, previous, picked, task)
    if not picked.singles:
        _use_substitutes(picked, task, can_train)
        if splittable:
            data.setdefault("test_share", AUDIT_TEST_SHARE)
    training = dataset_info(validate(DataSpec, data)).sizes["train"]
    scratch = options.backbone == SCRATCH
    keys = audit_study(picked, options.model, training_images=training, harden=harden, scratch=scratch)
    keys["defenses"] |= compared
    _announce(top, task, picked)
    return top | keys
