"""The download job: from a study's model keys to a folder that opens with no network."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models import hubs
from pubdef_core.models.checkpoints import collecting_notes
from pubdef_core.models.classifier import Blueprint, Preprocessing, Single
from pubdef_core.models.convention import Convention, discover, eval_mode
from pubdef_core.models.folder import save_single
from pubdef_core.models.heads import HEAD, Headed, head_options
from pubdef_core.models.hubs.published import Logits, Published, covering
from pubdef_core.models.labels import count_outputs, match_classes
from pubdef_core.models.randomness import seeded
from pubdef_core.provenance import digest, file_digest
from pubdef_core.study.data import Task
from pubdef_core.study.models import ModelSpec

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


def _preprocessing(own: Preprocessing, spec: ModelSpec, task: Task) -> Preprocessing:
    """The study's keys take the place of the hub's."""
    if spec.input_size:
        own = own.model_copy(update={"resize": spec.input_size, "crop": None})
    if spec.mean:
        own = own.model_copy(update={"mean": spec.mean, "std": spec.std})
    channels = own.channels or (3 if len(own.mean or ()) == 3 else task.shape[0])
    if own.mean and len(own.mean) not in (1, channels):
        raise PubDefError(f"'mean' has {len(own.mean)} values, and the model takes {channels} channel(s).")
    return own.model_copy(update={"channels": None if channels == task.shape[0] else channels})


@torch.no_grad()
def _try_out(model: Published, spec: ModelSpec, task: Task) -> Blueprint:
    """Run a few images through. A network that answers with more than its logits is wrapped."""
    steps = _preprocessing(model.preprocessing, spec, task)
    bare = Blueprint(hub=spec.hub, options={}, task=task, preprocessing=steps)
    pixels = Single(model.network, bare).preprocess(torch.rand(2, *task.shape))
    with suppress(Exception):  # `discover` tells what is wrong.
        if spec.adapt:
            head = head_options(model.network, pixels, len(task.classes))
            model.network, model.options = Headed(model.network, **head), model.options | {HEAD: head}
            model.classes = model.identities = None
        if not isinstance(eval_mode(model.network)(pixels.clone()), Tensor):
            model.network, model.options = Logits(model.network), model.options | {hubs.WRAPPED: True}
    convention, classes = discover(model.network, pixels, declared=model.batch), spec.classes or model.classes
    if spec.adapt and (convention or HEAD not in model.options):
        raise PubDefError("'adapt' needs a network that takes any batch of float images and gives features.")
    if spec.answer:
        convention = (convention or Convention()).model_copy(update={"answer": spec.answer})
    if convention and convention.answer == "labels":
        convention = convention.model_copy(update={"classes": count_outputs(classes, task)})
    logits = (convention or Convention()).logits(model.network, pixels)
    if not logits.isfinite().all():
        raise PubDefError("The model's logits are not finite. Check its weights, 'mean' and 'std'.")
    found = {
        "options": model.options,
        "convention": convention,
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


def fetched(spec: ModelSpec, task: Task, folder: Path) -> tuple[Single, dict[str, Any], list[str] | None]:
    """The model, its provenance and its identities. What its hub needs to build it again goes in `folder`."""
    name = getattr(spec, spec.hub)
    if spec.adapt and not spec.input_size and (spec.timm or spec.huggingface):
        side = min(max(min(task.shape[1:]), BACKBONE_SIDES[0]), BACKBONE_SIDES[1])
        spec = spec.model_copy(update={"input_size": covering(task.shape, side)})
    try:
        # A factory with no weights gives the same model each time.
        with seeded(0, torch.device("cpu")), collecting_notes() as notes:
            model = hubs.module(spec.hub).load(spec, task, folder)
            sha256 = _files_hash(model, spec)
            untried = Blueprint(hub=spec.hub, options=model.options, task=task)
            blueprint = untried if spec.predict else _try_out(model, spec, task)
    except PubDefError as error:
        raise PubDefError(f"{spec.hub}: {name}: {error}") from error
    blueprint = blueprint.model_copy(update={"serving": spec.serving, "narrow": spec.narrow or None})
    provenance = {"hub": spec.hub, "name": name, "revision": model.revision, "sha256": sha256}
    provenance |= {"weights": spec.weights, "published_accuracy": spec.accuracy}
    provenance |= {"warnings": notes} if notes else {}
    return Single(model.network, blueprint), provenance, model.identities


def fetch_model(folder: Path, *, spec: ModelSpec, task: Task) -> None:
    model, provenance, identities = fetched(spec, task, folder)
    save_single(model, folder, provenance, identities)
