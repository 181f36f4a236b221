"""A study for a user's own images and model. The model and every source are tried before it is written."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pubdef_core.auditing.backbones import Choice, Keys, choose, named, source_keys
from pubdef_core.auditing.recipe import audit_study, default_epsilon, stand_ins
from pubdef_core.data.outline import outline
from pubdef_core.data.readers import read_dataset
from pubdef_core.data.shapes import task_shape
from pubdef_core.errors import PubDefError
from pubdef_core.models import ancestry
from pubdef_core.models.fetch import fetched
from pubdef_core.models.frozen import Frozen
from pubdef_core.study.data import DataSpec, Task
from pubdef_core.study.extras import require_packages
from pubdef_core.study.messages import validate
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.schema import Study

TEST_SHARE = 0.3
LEAST_TO_SPLIT = 20
PUBLIC_SHARE, MOST_PUBLIC = 0.2, 1000
"""Of the training images, those that only the outsiders and the twin see."""
STAND_INS = (
    "No public backbone could be had, so the sources are small networks trained here from scratch. Attacks "
    "from a real public model may do far more harm."
)
PUBLIC = (
    "The model itself is public, so anyone can attack it with its own weights. Go by the white-box figure."
)


@dataclass
class Wishes:
    data: Keys
    model: Keys
    harden: bool | None
    """None means if that can be done."""
    epsilon: str | None = None
    backbone: str | None = None
    sources: dict[str, Keys | str] = field(default_factory=dict)
    """A model's keys, or a public backbone's name. They take the place of the default backbones."""
    previous: Keys | None = None
    seed: int = 0


@dataclass
class Tried:
    weights: ancestry.Matrices
    input_size: tuple[int, int] | None = None
    trainable: bool = False


def _spec(keys: Keys) -> ModelSpec:
    return validate(
        ModelSpec, {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
    )


def _try(spec: ModelSpec, task: Task) -> Tried:
    require_packages([spec])
    with tempfile.TemporaryDirectory() as scratch:
        model, example = fetched(spec, task, Path(scratch))[0].eval(), torch.rand(1, *task.shape)
        if spec.predict:
            return Tried({})
        if spec.answers_only:
            _, _, height, width = model.preprocess(example).shape
            return Tried(ancestry.of_onnx(Path(str(spec.file))), (height, width))
        frozen = Frozen(model, example, torch.float32, rewrite=False, check_gradient=True)
        return Tried(ancestry.of_module(model), ancestry.input_size(model, example), not frozen.no_gradient)


def _sources(wishes: Wishes, spec: ModelSpec, tried: Tried, task: Task) -> Choice:
    searches = spec.is_private and wishes.backbone != "none"
    choice = choose(
        task,
        tried.weights if searches and not wishes.sources else {},
        input_size=tried.input_size,
        backbone=None if wishes.backbone == "none" else wishes.backbone,
        origin=spec.timm if searches and spec.weights else None,
        defaults=not wishes.sources,
    )
    for name, source in wishes.sources.items():
        if not isinstance(source, str) and not _try(_spec(source), task).trainable:
            raise PubDefError(f"The source {name} has no gradient, so it can only be a target.")
        choice.others[name] = source_keys(named(source), task) if isinstance(source, str) else source
    if not spec.is_private:
        choice.others = {
            n: keys for n, keys in choice.others.items() if keys != {spec.hub: getattr(spec, spec.hub)}
        }
        choice.notes.append(PUBLIC)
    return choice


def starter(wishes: Wishes) -> dict[str, Any]:
    """The study's keys."""
    data, spec = dict(wishes.data), _spec(wishes.model)
    dataset = read_dataset(images := validate(DataSpec, data))
    classes, shape = dataset.classes, task_shape(dataset, images)
    task = Task(classes=classes.names, shape=shape, imagenet_indices=classes.imagenet_indices)
    top = {"data": data, "epsilon": wishes.epsilon or default_epsilon(shape), "seed": wishes.seed}
    alone = {"sources": stand_ins(shape), "defenses": {"deployed": {"method": "pretrained", "model": spec}}}
    validate(Study, top | alone)  # Before anything is downloaded.
    tried, splittable = (
        _try(spec, task),
        "train" not in dataset.parts and outline(images).sizes["test"] >= LEAST_TO_SPLIT,
    )
    if wishes.previous:
        _try(_spec(wishes.previous), task)
    can_train = "train" in dataset.parts or splittable
    if wishes.harden and not (tried.trainable and can_train):
        lacks = (
            "images to train on" if tried.trainable else "a model with a gradient, such as a torch network"
        )
        raise PubDefError(f"Hardening needs {lacks}.")
    harden = wishes.harden or (wishes.harden is None and tried.trainable and can_train and not images.labels)

    choice = _sources(wishes, spec, tried, task)
    if last_resort := not (choice.ancestor or choice.others):
        if not can_train:
            problem = (
                "No public backbone could be fetched, and there are too few images to train stand-ins on."
            )
            raise PubDefError(" ".join([problem, *choice.notes]))
        choice.others, choice.notes = stand_ins(shape), [STAND_INS, *choice.notes]
    data |= {"test_share": TEST_SHARE} if splittable and (harden or last_resort) else {}
    training = outline(validate(DataSpec, data)).sizes["train"]
    if training > 1 and not last_resort:  # From the start, so that hardening later changes no split.
        data["public_size"] = min(MOST_PUBLIC, max(1, int(PUBLIC_SHARE * training)))
    keys = audit_study(
        choice, wishes.model, trains=training > 1, harden=harden, scratch=wishes.backbone == "none"
    )
    if wishes.previous:
        keys["defenses"]["previous"] = keys["defenses"]["deployed"] | {"model": wishes.previous}
    return top | keys
