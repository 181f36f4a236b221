"""Trains a twin with the values that tuning chose for its original."""

import json
from collections.abc import Mapping
from pathlib import Path

from pubdef_core.models.card import RECORD
from pubdef_core.study.requests import TrainingConfig
from workflow_scripts.train import train


def train_tuned_twin(folder: Path, *, configs: Mapping[str, TrainingConfig], original: Path) -> None:
    train(folder, config=configs[json.loads((original / RECORD).read_bytes())[-1]["chosen"]])
