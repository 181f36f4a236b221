"""Loads a ready-made model from its hub, and finds out how to call it and what its outputs mean."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pubdef.inputs import hubs
from pubdef.inputs.data.learnt import from_files
from pubdef.inputs.data.pixels import scaled_size
from pubdef.inputs.data.shapes import PHOTO_SHAPE
from pubdef.inputs.data.transforms import Transform, transform_of
from pubdef.inputs.hubs.published import Logits, Published, covering
from pubdef.inputs.models.abstention_rule import as_label, rule_of, with_refusal
from pubdef.inputs.models.checkpoints import collecting_notes
from pubdef.inputs.models.labels import count_outputs, match_classes, output_counts
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.devices import seeded
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models.abstention import NEEDS_SCORES
from pubdef_core.models.classifier import RESIZING, ModelConfig, Preprocessing, SingleModel
from pubdef_core.models.convention import Convention, choose_output, discover, eval_mode, pick
from pubdef_core.models.heads import HEAD, Headed, head_options
from pubdef_core.provenance import digest, file_digest

BACKBONE_SIDES = (64, 224)
"""A backbone runs at the images' own size, within these. Its strides leave little of a smaller image."""


def find_layer(network: nn.Module, layer: str) -> str:
    """The full name of a layer, which may be given without the names of the modules around it."""
    names = [name for name, _ in network.named_modules(remove_duplicate=False) if name]
    # Later releases of transformers call a ViT's `encoder.layer.N` just `layers.N`.
    for ending in (layer, re.sub(r"encoder\.layer\b", "layers", layer)):
        found = [name for name in names if f".{name}".endswith(f".{ending}")]
        outermost = [name for name in found if name.count(".") == min(n.count(".") for n in found)]
        if len(outermost) == 1:
            return outermost[0]
        if outermost:
            raise PubDefError(f"'layer: {layer}' fits several layers: {', '.join(outermost[:5])}. Name one.")
    outer = sorted(names, key=lambda name: name.count("."))[:40]
    raise PubDefError(f"The model has no layer '{layer}'. {suggest(layer, outer)}")


def _as_steps(own: Transform, spec: ModelSpec, task: Task) -> Preprocessing:
    """Express a transform as the differentiable steps that the model applies to the stored images."""
    steps = Preprocessing(channels=len(own.mean), grey=own.grey, bgr=own.bgr, mean=own.mean, std=own.std)
    if (spec.input_size or own.size) == task.shape[1:]:
        return steps
    decoding, _ = own.nearest(task.shape[1:])
    if task.shape[1:] == PHOTO_SHAPE[1:]:  # Photographs are cropped when stored, and once is enough.
        decoding = decoding.model_copy(update={"crop_share": 1})
    kind = decoding.interpolation
    if kind not in RESIZING:
        kind = "bicubic"
    resize = scaled_size(task.shape[1:], own.size, decoding)
    return steps.model_copy(update={"resize": resize, "interpolation": kind, "crop": own.size})


def _preprocessing(model: Published, spec: ModelSpec, task: Task) -> Preprocessing:
    """The steps before the network. The study's keys override the transform, which overrides the hub."""
    own = model.preprocessing
    transform = transform_of(spec, task.shape[1:])
    if transform and not model.is_export:
        own = _as_steps(transform, spec, task)
    if spec.bgr is not None:
        own = own.model_copy(update={"bgr": spec.bgr})
    if spec.input_size:
        own = own.model_copy(update={"resize": spec.input_size, "crop": None})
    if spec.mean:
        own = own.model_copy(update={"mean": spec.mean, "std": spec.std})
    channels = task.shape[0]
    if own.channels:
        channels = own.channels
    elif own.mean and len(own.mean) == 3:
        channels = 3
    if own.mean and len(own.mean) not in (1, channels):
        raise PubDefError(
            f"'mean' has {len(own.mean)} values, and the model takes {channels} channel(s).", keys=["mean"]
        )
    grey = own.grey and channels == task.shape[0] == 3
    convert_to = None if channels == task.shape[0] else channels
    return own.model_copy(update={"channels": convert_to, "grey": grey})


def _add_head(model: Published, pixels: Tensor, task: Task) -> None:
    """Put an untrained head for the task's classes on a backbone."""
    head = head_options(model.network, pixels, len(task.classes))
    model.network = Headed(model.network, **head)
    model.options = model.options | {HEAD: head}
    model.classes = None
    model.identities = None


def _wrap(model: Published, output: str | None) -> None:
    """Make a network that answers with several things give only the logits in `output`."""
    model.network = Logits(model.network, output)
    model.options = model.options | {hubs.WRAPPED: True}
    if output:
        model.options["output"] = output


def _for_labels(convention: Convention, spec: ModelSpec, labels: int) -> Convention:
    """Complete the convention of a model that answers with one of this many labels, and not with scores."""
    if spec.abstain_below:
        raise PubDefError(NEEDS_SCORES, keys=["abstain_below", "abstain_answer"])
    refusal = as_label(spec.abstain_answer)
    if refusal is not None and 0 <= refusal < labels:
        refusal = None  # It is one of the labels already.
    return convention.model_copy(update={"classes": labels, "refusal": refusal})


@torch.no_grad()
def _try_out(model: Published, spec: ModelSpec, task: Task) -> ModelConfig:
    """Run a few random images through the network to find its config. This may wrap `model.network`."""
    steps = _preprocessing(model, spec, task)
    bare = ModelConfig(hub=spec.hub, options={}, task=task, preprocessing=steps)
    pixels = SingleModel(model.network, bare).preprocess(torch.rand(2, *task.shape))
    count = model.batch[0] if model.batch else 2
    answer = None
    with suppress(Exception):  # `discover` runs it again, and reports any failure.
        if spec.adapt:
            _add_head(model, pixels, task)
        answer = eval_mode(model.network)(pixels[torch.arange(count) % 2])

    classes = with_refusal(spec.classes or model.classes, spec.abstain_answer, task)
    if answer is not None and not isinstance(answer, Tensor):
        output = spec.output or choose_output(answer, count, output_counts(classes, task))
        pick(answer, count, output)  # It stops if there is no such output.
        _wrap(model, output)

    stated = None if spec.adapt else spec.answer
    convention = discover(model.network, pixels, declared=model.batch, answer=stated)
    if spec.adapt and (convention or HEAD not in model.options):
        raise PubDefError("'adapt' needs a network that takes any batch of float images and gives features.")
    if convention and convention.answer == "labels":
        convention = _for_labels(convention, spec, count_outputs(classes, task))
    logits = (convention or Convention()).scores(model.network, pixels)
    if not logits.isfinite().all():
        raise PubDefError(
            "The model's logits are not finite. Check its weights, 'mean' and 'std'.", keys=["mean", "std"]
        )

    found: dict[str, Any] = {
        "options": model.options,
        "convention": convention,
        "abstention": rule_of(spec, classes, logits.shape[1]),
        "outputs": match_classes(classes, logits.shape[1], task),
        "layer": None,
    }
    if spec.layer:
        found["layer"] = find_layer(model.network, spec.layer)
    return bare.model_copy(update=found)


def _files_hash(model: Published, spec: ModelSpec) -> str | None:
    """Hash the weights' file, or the hashes of several files, and check that against `sha256`."""
    hashes = [file_digest(file) for file in model.files]
    found = next(iter(hashes), None)
    if len(hashes) > 1:
        found = digest(hashes)
    if spec.sha256 and not spec.weights and found != spec.sha256.lower():  # `weights` is checked when read.
        raise PubDefError(
            f"The weights' SHA-256 is {found}, and 'sha256' asks for {spec.sha256}.", keys=["sha256"]
        )
    return found


@contextmanager
def named_in_errors(spec: ModelSpec) -> Iterator[None]:
    """Start the message of any error in the block with the model's origin, as in "timm: resnet18: "."""
    try:
        yield
    except PubDefError as error:
        raise PubDefError(f"{spec.hub}: {getattr(spec, spec.hub)}: {error}") from error


def fetched(
    spec: ModelSpec, task: Task, folder: Path
) -> tuple[SingleModel, dict[str, Any], list[str] | None]:
    """Load a model, and return it with its provenance and its identities.

    The files that its hub needs to build it again offline are put in `folder`.
    """
    name = getattr(spec, spec.hub)
    if spec.adapt and not spec.input_size and (spec.timm or spec.huggingface):
        side = min(max(min(task.shape[1:]), BACKBONE_SIDES[0]), BACKBONE_SIDES[1])
        spec = spec.model_copy(update={"input_size": covering(task.shape, side)})
    # The seed makes a factory with no weights give the same model each time.
    with named_in_errors(spec), seeded(0, torch.device("cpu")), collecting_notes() as notes:
        model = hubs.module(spec.hub).load(spec, task, folder)
        sha256 = _files_hash(model, spec)
        if spec.predict:
            rule = rule_of(spec, with_refusal(spec.classes, spec.abstain_answer, task))
            config = ModelConfig(hub=spec.hub, options=model.options, task=task, abstention=rule)
        else:
            config = _try_out(model, spec, task)
    config = config.model_copy(update={"serving": spec.serving, "narrow": spec.narrow or None})
    provenance = {
        "hub": spec.hub,
        "name": name,
        "revision": model.revision,
        "sha256": sha256,
        "weights": spec.weights,
        "published_accuracy": spec.accuracy,
    }
    if notes:
        provenance["warnings"] = notes
    classifier = SingleModel(model.network, config)
    classifier.learnt = model.learnt | from_files(model.files)
    return classifier, provenance, model.identities
