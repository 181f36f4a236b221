"""Caches predictions by the content of the model and of the images, so that no cell is scored twice."""

import os
import zipfile
from pathlib import Path

import numpy as np

from pubdef.inputs.models.card import BEHAVIOUR, read_card
from pubdef_core.provenance import file_digest


def model_key(folder: Path) -> list[str]:
    """What a saved model's answers depend on: its weights, and whatever a user's code in it reads."""
    return [read_card(folder)["digest"], *map(file_digest, sorted(folder.rglob(BEHAVIOUR)))]


class PredictionCache:
    """A folder of arrays by key. It is safe to delete, and a damaged entry counts as absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str) -> np.ndarray | None:
        if os.environ.get("PUBDEF_REUSE") == "":  # The job was forced.
            return None
        try:
            with np.load(self.folder / f"{key}.npz") as entry:
                return np.asarray(entry["rows"])
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return None

    def put(self, key: str, rows: np.ndarray) -> None:
        # Pools share members, so two jobs may write one entry at once.
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{key}.{os.urandom(8).hex()}.npz"
        np.savez(draft, rows=rows)
        draft.replace(self.folder / f"{key}.npz")
