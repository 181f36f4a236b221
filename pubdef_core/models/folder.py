"""A model on disk: `model.json` beside `weights.safetensors`, or beside a folder of members."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from pubdef_core.artifacts import link_tree
from pubdef_core.errors import DamagedArtifactError
from pubdef_core.models import hubs
from pubdef_core.models.card import CARD, FORMAT, WEIGHTS, Policy, member_folders, read_card
from pubdef_core.models.classifier import Blueprint, Classifier, Single
from pubdef_core.models.committee import Committee
from pubdef_core.provenance import digest, file_digest, library_versions


def weights_identity(network: torch.nn.Module) -> str:
    """A hash that the same weights keep under other key names, as when one hub converts another's model."""
    matrices = (p.detach().float().cpu().contiguous().numpy() for p in network.parameters() if p.ndim > 1)
    return digest(sorted(hashlib.sha256(matrix.data).hexdigest() for matrix in matrices))


def _write_card(folder: Path, card: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
    whole = {"format_version": FORMAT, **card, "provenance": provenance, "versions": library_versions()}
    (folder / CARD).write_text(json.dumps(whole, indent=1), encoding="utf-8")


def save_single(model: Single, folder: Path, provenance: Mapping[str, Any]) -> None:
    """Files that the hub's `build` needs must be in `folder` already."""
    folder.mkdir(parents=True, exist_ok=True)
    state = model.network.state_dict()
    tensors = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in state.items()}
    (folder / WEIGHTS).write_bytes(save(tensors))
    blueprint, sha256 = model.blueprint.settings(), file_digest(folder / WEIGHTS)
    card = {
        "blueprint": blueprint,
        "weights_sha256": sha256,
        "identities": [weights_identity(model.network)],
        "digest": digest(blueprint, sha256),
    }
    _write_card(folder, card, provenance)


def save_committee(
    members: Sequence[Path], policy: Policy, folder: Path, provenance: Mapping[str, Any]
) -> None:
    """Gather saved models into one that stands alone."""
    for number, member in enumerate(members):
        link_tree(member, folder / "members" / str(number))
    write_committee_card(folder, len(members), policy, provenance)


def write_committee_card(folder: Path, members: int, policy: Policy, provenance: Mapping[str, Any]) -> None:
    cards = [read_card(folder / "members" / str(number)) for number in range(members)]
    card = {
        "policy": policy.settings(),
        "members": members,
        "identities": [identity for card in cards for identity in card["identities"]],
        "digest": digest(policy.settings(), [card["digest"] for card in cards]),
    }
    _write_card(folder, card, provenance)


def load_model(path: str | PathLike[str]) -> Classifier:
    """Open a source or a defense from the results, on the CPU and in eval mode."""
    folder = Path(path)
    card = read_card(folder)
    if "members" in card:
        return Committee([load_model(m) for m in member_folders(folder)], Policy(**card["policy"])).eval()
    weights = folder / WEIGHTS
    if not weights.exists() or file_digest(weights) != card["weights_sha256"]:
        raise DamagedArtifactError(folder, f"{WEIGHTS} is missing, cut short or changed")
    blueprint = Blueprint(**card["blueprint"])
    with torch.random.fork_rng(devices=[]):  # Building draws initial weights; the caller's stream stays put.
        network = hubs.build(blueprint, folder)
    network.load_state_dict(load_file(weights))
    return Single(network, blueprint).eval()
