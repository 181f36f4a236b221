"""Reads the dataset that a user's function returns, from a saved copy so that planning needs no torch.

The function may read anything, so every command calls it again.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Dataset, Part
from pubdef.inputs.data.labels import resolve_labels
from pubdef.inputs.data.listing import files_signature
from pubdef.inputs.data.readers.npz import check_own_classes
from pubdef.inputs.data.settings import DataSpec
from pubdef.locations import cache_folder
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

LISTING = "pubdef-dataset.json"
"""In a saved copy: the classes, and each split's labels. Item N of a split is `<split>/N.png`."""
_SAVED = "PUBDEF_SAVED_DATASETS"


@contextmanager
def calling_once() -> Iterator[None]:
    """Within the block, each function is called only once, by this process and those that it starts."""
    os.environ[_SAVED] = "{}"
    try:
        yield
    finally:
        del os.environ[_SAVED]


def _call(function: str) -> str:
    """Run `saving.py` on the function, and return the folder that it saved the dataset in."""
    home = (cache_folder() / "datasets").absolute()
    with tempfile.TemporaryDirectory() as scratch:
        reply = Path(scratch, "reply.json")
        command = [sys.executable, "-P", "-m", "pubdef.inputs.data.saving", function, str(home), str(reply)]
        # What the function prints must not mix with a command's own output.
        status = subprocess.run(command, stdout=2, check=False).returncode
        if not reply.exists():
            raise PubDefError(f"{function} ended its process with status {status}, before its data was read.")
        outcome = json.loads(reply.read_bytes())
    if "error" in outcome:
        raise PubDefError(f"{function}: {outcome['error']}", keys=outcome.get("keys", ()))
    return str(outcome["folder"])


def with_saved_copy(spec: DataSpec) -> DataSpec:
    """Call the spec's `function`, and name the saved folder in its place. Other specs are unchanged."""
    if not spec.function or not Path(spec.function.rpartition(":")[0]).is_file():
        return spec
    function = str(Path(spec.function).absolute())
    saved = json.loads(os.environ.get(_SAVED, "{}"))
    if function not in saved:
        saved[function] = _call(function)
    if _SAVED in os.environ:
        os.environ[_SAVED] = json.dumps(saved)
    return spec.model_copy(update={"function": None, "folder": Path(saved[function])})


def is_saved_copy(root: Path) -> bool:
    return (root / LISTING).is_file()


def read_saved_copy(root: Path, spec: DataSpec) -> Dataset:
    listing = json.loads((root / LISTING).read_bytes())
    places: dict[str, str] = {}
    for split, labels in listing["labels"].items():
        for row, label in enumerate(labels):
            places.setdefault(str(label), f"{root.name}(), item {row} of the {split} images")
    numeric = all(isinstance(label, int) for labels in listing["labels"].values() for label in labels)
    own = listing["classes"]
    if own:
        check_own_classes(f"{root.name}()", own, spec, numeric)
    classes, lookup = resolve_labels(places, spec, own=own, kind="index" if numeric else None)

    parts = {}
    for split, labels in listing["labels"].items():
        files = [f"{split}/{row}.png" for row in range(len(labels))]
        parts[split] = Part.of_files(root, files, np.array([lookup[str(label)] for label in labels]))
    spare = None
    if "train" not in parts:
        spare = parts.pop("validation", None)
    signature = cache(lambda: digest(listing, files_signature(root, parts.values())))
    return Dataset(classes, parts, signature, root=root, spare_validation=spare)
