"""Trains a twin with the values that tuning chose for its original."""

import json
from collections.abc import Mapping
from pathlib import Path

from pubdef.inputs.models.card import RECORD
from pubdef.study.requests import TrainingRequest
from workflow_scripts.train import train


def train_tuned_twin(folder: Path, *, configs: Mapping[str, TrainingRequest], original: Path) -> None:
    """Run the training of the candidate that was chosen. `configs` has one for each candidate's label."""
    choices = json.loads((original / RECORD).read_bytes())
    train(folder, config=configs[choices[-1]["chosen"]])
