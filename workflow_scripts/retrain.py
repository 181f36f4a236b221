"""Trains a defense on, against the attacker's response."""

import json
import os
from pathlib import Path

from pubdef.artifacts import link_tree
from pubdef.inputs.models.card import RECORD
from pubdef.study.requests import TrainingRequest
from workflow_scripts.respond import RESPONSE
from workflow_scripts.train import train


def retrain(folder: Path, *, model: Path, response: Path) -> None:
    """Train as the response says. If it calls for no training, copy the model."""
    config = json.loads((response / RESPONSE).read_bytes())["course"]
    if config:
        train(folder, config=TrainingRequest(**config))
    elif int(os.environ.get("RANK", 0)) == 0:  # Under torchrun, one process does it for all.
        link_tree(model, folder, without=(RECORD,))
