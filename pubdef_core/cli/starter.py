"""A first study for a user's own images and model, as commented YAML."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pubdef_core.data.layout import is_small
from pubdef_core.data.readers import read_dataset
from pubdef_core.data.shapes import task_shape
from pubdef_core.errors import PubDefError
from pubdef_core.models.labels import DATASET_CLASSES, match_classes
from pubdef_core.plan.results import plan_file
from pubdef_core.study import catalogue
from pubdef_core.study.data import DataSpec, Task
from pubdef_core.study.messages import validate

SOURCES = 3
NO_SOURCES = (
    "No public model in the catalogue has your classes, and there are no training images for stand-ins.\n"
    "Split the images into train/<class>/ and test/<class>/ and run `pubdef init` again,\n"
    "or replace the sources with public models for your task."
)

AUDIT = """\
# How does the deployed model fare against attacks made on public models?
#   pubdef plan STUDY             what it will cost
#   pubdef run STUDY --cores 4    writes results/<study>/report.html
# Relative paths start at this file.

data:
{data}
  # A mirrored image is taken to keep its label. For signs, digits and text it must be `flip: false`.
  flip: {flip}
  # test_size: 200  # Fewer test images make a quicker first look.

epsilon: {epsilon}  # How far an attacker may move each pixel.

{sources}

# A decoy attack moves away from a wrong class, and finds what a defense against plain attacks misses.
attacks: [pgd, mpgd, di, ni-si-ti-dim, mpgd-decoy-runner-up, mpgd-decoy-random]
steps: 20

defenses:
  deployed:
    method: pretrained
    model:
{model}
"""
NO_STATISTICS = """\
      # It gets pixels in [0, 1]. If it expects them normalised, say how:
      # mean: [0.485, 0.456, 0.406]
      # std: [0.229, 0.224, 0.225]
"""
HARDENED = """\

  # Fine-tunes your weights on attacks from the first source of each group. The others test it unseen.
  # It trains four candidates and keeps the best on validation images; `decoy_share: 0.35` trains one.
  # If the report shows a gain, deploy it with: pubdef export results/<study>/defenses/hardened
  hardened:
    method: pubdef-hardened
    init: deployed
    epochs: 10
    min_crop_area: 0.5  # Mild crops, which keep the subject in the picture.
"""
AUDIT_ONLY = (
    "\n# With training images, in train/<class>/ beside test/<class>/, `pubdef init` adds a hardened model.\n"
)


def _quoted(value: Any, start: Path) -> str:
    """A value as one line of YAML. A Path is written from `start`."""
    if isinstance(value, list):
        return f"[{', '.join(_quoted(item, start) for item in value)}]"
    if isinstance(value, Path):
        relative = Path(os.path.relpath(value.resolve(), start)).as_posix()
        value = value.resolve().as_posix() if relative.startswith("~") else relative
    style = '"' if isinstance(value, str) else None
    return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=math.inf).partition("\n")[0]


def _block(values: Mapping[str, Any], start: Path, indent: int) -> str:
    return "\n".join(f"{' ' * indent}{key}: {_quoted(value, start)}" for key, value in values.items())


def _public_dataset(task: Task) -> str | None:
    """The data set, if any, whose public models have an output for each of the task's classes."""
    if task.imagenet_indices:
        return "imagenet"
    if all(label.isdecimal() for label in task.classes):  # Ten numbered classes would pass for CIFAR-10's.
        return None
    for name, classes in DATASET_CLASSES.items():
        with suppress(PubDefError):
            match_classes(classes, len(classes) if isinstance(classes, list) else 1000, task)
            return name
    return None


def _public_sources(dataset: str) -> str:
    """Hugging Face's models need no extra package, and have no accuracy to meet on other images."""
    entries = catalogue.entries()
    names = [name for name in catalogue.paper_sources(dataset) if "huggingface" in entries[name]][:SOURCES]
    lines = [f"  {name.partition('/')[2]}: {{catalogue: {name}}}" for name in names]
    note = "# What an attacker can download. Add robust ones too, with `group: linf`; see docs/models.md."
    return "\n".join([note, "sources:", *lines])


def _stand_ins(task: Task) -> str:
    first, second = ("convnet", "resnet-tiny") if is_small(task.shape) else ("resnet18", "resnet50")
    return f"""\
# No public model in the catalogue has your classes, so these are trained on your images to stand in.
# Add any real one that an attacker could get, as in `theirs: {{huggingface: OWNER/NAME}}`.
sources:
  normal-a: {{architecture: {first}, group: normal, train: {{epochs: 20}}}}
  normal-b: {{architecture: {second}, group: normal, train: {{epochs: 20}}}}
  robust: {{architecture: {first}, group: linf, train: {{epochs: 20, ramp: 0.5}}}}"""


def write_starter(
    file: Path, data: Mapping[str, Any], model: Mapping[str, Any], *, epsilon: str | None, flip: bool
) -> str | None:
    """`data` and `model` are those sections' keys. Return what the user must still do, if anything."""
    spec, start = validate(DataSpec, dict(data)), file.parent.resolve()
    dataset = read_dataset(spec)
    classes, trains = dataset.classes, "train" in dataset.parts
    task = Task(
        classes=classes.names, shape=task_shape(dataset, spec), imagenet_indices=classes.imagenet_indices
    )
    warning = None
    if public := _public_dataset(task):
        sources = _public_sources(public)
    elif trains:
        sources = _stand_ins(task)
    else:
        warning = NO_SOURCES
        sources = "".join(f"# {line}\n" for line in warning.splitlines()) + _public_sources("imagenet")
    text = AUDIT.format(
        data=_block(data, start, 2),
        flip=_quoted(flip, start),
        epsilon=_quoted(epsilon or ("8/255" if is_small(task.shape) else "4/255"), start),
        sources=sources,
        model=_block(model, start, 6),
    )
    text += NO_STATISTICS if "factory" in model and "mean" not in model else ""
    try:
        start.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text + (HARDENED if trains else AUDIT_ONLY))
    except OSError as error:
        raise PubDefError(f"{file} cannot be written: {error.strerror}. Name another with -o.") from None
    try:
        plan_file(start / file.name)
    except PubDefError:
        file.unlink()
        raise
    return warning
