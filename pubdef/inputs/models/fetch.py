"""The download job: from a study's model keys to a folder that opens with no network."""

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
    """What is left for the model to do, differentiably, to images as they are stored."""
    steps = Preprocessing(channels=len(own.mean), grey=own.grey, bgr=own.bgr, mean=own.mean, std=own.std)
    if (spec.input_size or own.size) == task.shape[1:]:
        return steps
    decoding, _ = own.nearest(task.shape[1:])
    if task.shape[1:] == PHOTO_SHAPE[1:]:  # Photographs are cropped when stored, and once is enough.
        decoding = decoding.model_copy(update={"crop_share": 1})
    kind = decoding.interpolation if decoding.interpolation in RESIZING else "bicubic"
    resize = scaled_size(task.shape[1:], own.size, decoding)
    return steps.model_copy(update={"resize": resize, "interpolation": kind, "crop": own.size})


def _preprocessing(model: Published, spec: ModelSpec, task: Task) -> Preprocessing:
    """The study's keys take the place of the transform's, and those of the hub's."""
    own, transform = model.preprocessing, transform_of(spec, task.shape[1:])
    if transform and not model.is_export:
        own = _as_steps(transform, spec, task)
    if spec.bgr is not None:
        own = own.model_copy(update={"bgr": spec.bgr})
    if spec.input_size:
        own = own.model_copy(update={"resize": spec.input_size, "crop": None})
    if spec.mean:
        own = own.model_copy(update={"mean": spec.mean, "std": spec.std})
    channels = own.channels or (3 if len(own.mean or ()) == 3 else task.shape[0])
    if own.mean and len(own.mean) not in (1, channels):
        raise PubDefError(f"'mean' has {len(own.mean)} values, and the model takes {channels} channel(s).")
    grey = own.grey and channels == task.shape[0] == 3
    return own.model_copy(update={"channels": None if channels == task.shape[0] else channels, "grey": grey})


@torch.no_grad()
def _try_out(model: Published, spec: ModelSpec, task: Task) -> ModelConfig:
    """Run a few images through. A network that answers with more than its logits is wrapped."""
    steps = _preprocessing(model, spec, task)
    bare = ModelConfig(hub=spec.hub, options={}, task=task, preprocessing=steps)
    pixels = SingleModel(model.network, bare).preprocess(torch.rand(2, *task.shape))
    answer, count = None, model.batch[0] if model.batch else 2
    with suppress(Exception):  # `discover` tells what is wrong.
        if spec.adapt:
            head = head_options(model.network, pixels, len(task.classes))
            model.network, model.options = Headed(model.network, **head), model.options | {HEAD: head}
            model.classes = model.identities = None
        answer = eval_mode(model.network)(pixels[torch.arange(count) % 2])
    classes = with_refusal(spec.classes or model.classes, spec.abstain_answer, task)
    if answer is not None and not isinstance(answer, Tensor):
        widths = output_counts(classes, task)
        pick(answer, count, output := spec.output or choose_output(answer, count, widths))
        model.network = Logits(model.network, output)
        model.options = model.options | {hubs.WRAPPED: True} | ({"output": output} if output else {})
    stated = None if spec.adapt else spec.answer
    convention = discover(model.network, pixels, declared=model.batch, answer=stated)
    if spec.adapt and (convention or HEAD not in model.options):
        raise PubDefError("'adapt' needs a network that takes any batch of float images and gives features.")
    if convention and convention.answer == "labels":
        if spec.abstain_below:
            raise PubDefError(NEEDS_SCORES)
        labels = count_outputs(classes, task)
        refusal = as_label(spec.abstain_answer)
        is_outside = refusal is not None and not 0 <= refusal < labels
        convention = convention.model_copy(
            update={"classes": labels, "refusal": refusal if is_outside else None}
        )
    logits = (convention or Convention()).scores(model.network, pixels)
    if not logits.isfinite().all():
        raise PubDefError("The model's logits are not finite. Check its weights, 'mean' and 'std'.")
    found = {
        "options": model.options,
        "convention": convention,
        "abstention": rule_of(spec, classes, logits.shape[1]),
        "outputs": match_classes(classes, logits.shape[1], task),
        "layer": find_layer(model.network, spec.layer) if spec.layer else None,
    }
    return bare.model_copy(update=found)


def _files_hash(model: Published, spec: ModelSpec) -> str | None:
    hashes = [file_digest(file) for file in model.files]
    found = digest(hashes) if len(hashes) > 1 else next(iter(hashes), None)
    if spec.sha256 and not spec.weights and found != spec.sha256.lower():  # `weights` is checked when read.
        raise PubDefError(f"The weights' SHA-256 is {found}, and 'sha256' asks for {spec.sha256}.")
    return found


@contextmanager
def named_in_errors(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except PubDefError as error:
        raise PubDefError(f"{spec.hub}: {getattr(spec, spec.hub)}: {error}") from error


def fetched(
    spec: ModelSpec, task: Task, folder: Path
) -> tuple[SingleModel, dict[str, Any], list[str] | None]:
    """The model, its provenance and its identities. What its hub needs to build it again goes in `folder`."""
    name = getattr(spec, spec.hub)
    if spec.adapt and not spec.input_size and (spec.timm or spec.huggingface):
        side = min(max(min(task.shape[1:]), BACKBONE_SIDES[0]), BACKBONE_SIDES[1])
        spec = spec.model_copy(update={"input_size": covering(task.shape, side)})
    # A factory with no weights gives the same model each time.
    with named_in_errors(spec), seeded(0, torch.device("cpu")), collecting_notes() as notes:
        model = hubs.module(spec.hub).load(spec, task, folder)
        sha256 = _files_hash(model, spec)
        if spec.predict:
            rule = rule_of(spec, with_refusal(spec.classes, spec.abstain_answer, task))
            config = ModelConfig(hub=spec.hub, options=model.options, task=task, abstention=rule)
        else:
            config = _try_out(model, spec, task)
    config = config.model_copy(update={"serving": spec.serving, "narrow": spec.narrow or None})
    provenance = {"hub": spec.hub, "name": name, "revision": model.revision, "sha256": sha256}
    provenance |= {"weights": spec.weights, "published_accuracy": spec.accuracy}
    provenance |= {"warnings": notes} if notes else {}
    classifier = SingleModel(model.network, config)
    classifier.learnt = model.learnt | from_files(model.files)
    return classifier, provenance, model.identities
