"""Saves and loads a model's folder: `model.json` beside `weights.safetensors`, or beside its members."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from pubdef.artifacts import link_tree
from pubdef.inputs import hubs
from pubdef.inputs.data.learnt import Learnt, from_files, to_notes
from pubdef.inputs.hubs.renaming import as_installed, as_published, installed_layer
from pubdef.inputs.models.card import CARD, FORMAT, OTHER_STATE, WEIGHTS, member_folders, read_card
from pubdef_core.errors import DamagedArtifactError, PubDefError
from pubdef_core.models.classifier import Classifier, ModelConfig, SingleModel
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.settings import Policy
from pubdef_core.provenance import digest, file_digest, library_versions

IN_MEMORY: dict[str, Any] = {}
"""The models of a running `audit` call, by the key in their cards. One may be any callable."""
PUBLISHED_NAMES = "published_names"
"""This key in a card says that the weights have the names that transformers' `save_pretrained` gives."""


def weights_identity(network: torch.nn.Module) -> str:
    """A hash that the same weights keep under other key names, as when one hub converts another's model."""
    matrices = (p.detach().float().cpu().contiguous().numpy() for p in network.parameters() if p.ndim > 1)
    return digest(sorted(hashlib.sha256(matrix.data).hexdigest() for matrix in matrices))


def write_card(folder: Path, card: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
    whole = {"format_version": FORMAT, **card, "provenance": provenance, "versions": library_versions()}
    (folder / CARD).write_text(json.dumps(whole, indent=1), encoding="utf-8")


def split_state(network: torch.nn.Module) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The part of a state dict that safetensors can hold, and the rest."""
    state = network.state_dict()
    tensors = {
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in state.items()
        if isinstance(value, Tensor) and not value.is_quantized
    }
    return tensors, {key: value for key, value in state.items() if key not in tensors}


def save_single(
    model: SingleModel, folder: Path, provenance: Mapping[str, Any], identities: list[str] | None = None
) -> None:
    """Save one network and its card. Files that the hub's `build` needs must be in `folder` already."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors, rest = split_state(model.network)
    is_published = model.config.hub == "huggingface"
    if is_published:
        tensors = as_published(model.network, tensors, folder)
    (folder / WEIGHTS).write_bytes(save(tensors, to_notes(model.learnt) or None))
    config = model.config.settings()
    hashes = {"weights_sha256": file_digest(folder / WEIGHTS)}
    if rest:
        content = io.BytesIO()
        torch.save(rest, content)
        (folder / OTHER_STATE).write_bytes(content.getvalue())
        hashes["state_sha256"] = file_digest(folder / OTHER_STATE)
    if not identities and any(p.ndim > 1 for p in model.network.parameters()):
        identities = [weights_identity(model.network)]
    card: dict[str, Any] = {
        "blueprint": config,
        **hashes,
        # Networks with no visible weights, such as ONNX files, must not all get the same identity.
        "identities": identities or [digest(model.config.options, *hashes.values())],
        "digest": digest(config, *hashes.values()),
    }
    if is_published:
        card[PUBLISHED_NAMES] = True
    write_card(folder, card, provenance)


def save_ensemble(
    members: Sequence[Path], policy: Policy, folder: Path, provenance: Mapping[str, Any]
) -> None:
    """Save an ensemble of saved models. It gets its own links to their files, so it opens without them."""
    for number, member in enumerate(members):
        link_tree(member, folder / "members" / str(number))
    write_ensemble_card(folder, len(members), policy, provenance)


def write_ensemble_card(folder: Path, members: int, policy: Policy, provenance: Mapping[str, Any]) -> None:
    cards = [read_card(folder / "members" / str(number)) for number in range(members)]
    card = {
        "policy": policy.settings(),
        "members": members,
        "identities": [identity for card in cards for identity in card["identities"]],
        "digest": digest(policy.settings(), [card["digest"] for card in cards]),
    }
    write_card(folder, card, provenance)


def load_model(path: str | PathLike[str]) -> Classifier:
    """Open a source or a defense from the results, on the CPU and in eval mode."""
    folder = Path(path)
    card = read_card(folder)
    if "in_memory" in card:
        return IN_MEMORY[card["in_memory"]]
    if "members" in card:
        ensemble = Ensemble([load_model(m) for m in member_folders(folder)], Policy(**card["policy"]))
        ensemble.learnt = learnt_by(folder)
        return ensemble
    return _load_single(folder, card)


def _load_single(folder: Path, card: Mapping[str, Any]) -> SingleModel:
    for name, key in ((WEIGHTS, "weights_sha256"), (OTHER_STATE, "state_sha256")):
        if key in card and not ((folder / name).exists() and file_digest(folder / name) == card[key]):
            raise DamagedArtifactError(folder, f"{name} is missing, cut short or changed")
    config = ModelConfig(**card["blueprint"])
    state = load_file(folder / WEIGHTS)
    with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's random numbers.
        network = hubs.build(config, folder)
        if PUBLISHED_NAMES in card or not state.keys() <= network.state_dict().keys():
            state = as_installed(network, state)
    if "state_sha256" in card:
        # Quantised layers need the version numbers that a state dict carries beside its entries.
        tensors = state
        state = network.state_dict()
        state.update(tensors | torch.load(folder / OTHER_STATE, weights_only=True))
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise PubDefError(
            f"The weights in {folder} do not fit the network that is built for them now. Restore the code "
            f"and the libraries that it was saved with. {' '.join(str(error).split())[:300]}"
        ) from error
    if config.layer:
        config = config.model_copy(update={"layer": installed_layer(network, config.layer)})
    model = SingleModel(network, config)
    model.learnt = learnt_by(folder)
    return model.eval()


def learnt_by(folder: Path) -> Learnt:
    """The checksums of the images that a saved model, or any of its members, was trained on."""
    return from_files(folder.rglob(WEIGHTS))


def may_answer_outside(folder: Path) -> bool:
    """Whether, as a target, it may give a class that the data lacks. One trained here never does."""
    card = read_card(folder)
    if "members" in card:
        return all(map(may_answer_outside, member_folders(folder)))
    is_ready_made = "hub" in card["provenance"]
    return is_ready_made and "outputs" in card["blueprint"] and "narrow" not in card["blueprint"]


def load_target(folder: Path) -> Classifier:
    """Load a model for scoring. If it has classes that the data lacks, their top logit is one more output."""
    model = load_model(folder)
    if may_answer_outside(folder):
        for part in model.modules():
            if isinstance(part, SingleModel):
                part.keeps_others = True
    return model
