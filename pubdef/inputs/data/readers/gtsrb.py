"""The German Traffic Sign Recognition Benchmark, in its publishers' layout or in torchvision's."""

from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Dataset, MissingDataError, Part
from pubdef.inputs.data.label_table import read_label_table
from pubdef.inputs.data.labels import resolve_labels
from pubdef.inputs.data.listing import files_signature, image_files, require_folder, subfolders
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

CLASSES = [str(number) for number in range(43)]
_TEST_LABELS = "GT-final_test.csv"


def _find(root: Path, *names: str) -> Path | None:
    """Look in `root`, and in the folders that unpacking the archives makes."""
    paths = (root / within / name for name in names for within in ("", "GTSRB", "gtsrb", "gtsrb/GTSRB"))
    return next((path for path in paths if path.exists()), None)


def _training_folder(root: Path) -> Path | None:
    for name in ("Final_Training/Images", "Training", "Images", ""):
        folder = _find(root, name)
        if folder and any(folder.glob("000[0-9][0-9]/GT-000[0-9][0-9].csv")):
            return folder
    return _find(root, "Final_Training/Images")


def is_gtsrb(root: Path) -> bool:
    return bool(_training_folder(root) or _find(root, "Final_Test/Images"))


def _test_table(root: Path, test: Path) -> Path:
    beside = root.parent / _TEST_LABELS
    table = _find(root, _TEST_LABELS, f"Final_Test/Images/{_TEST_LABELS}") or beside
    if not table.is_file():
        raise PubDefError(f"{test} has no labels. Put {_TEST_LABELS} (GTSRB_Final_Test_GT.zip) in {root}.")
    return table


def _track(file: str) -> str:
    """A training image is <class>/<track>_<frame>.ppm, and a track's frames show the same sign."""
    if "_" in Path(file).name:
        return file.rpartition("_")[0]
    return file


def read_gtsrb(root: Path, spec: DataSpec) -> Dataset:
    require_folder(root)
    files: dict[Split, dict[str, str]] = {}
    places: dict[str, str] = {}
    training = _training_folder(root)
    if not training and spec.name:
        training = _find(root, "Training")
    if training:
        files["train"] = {}
        for child in subfolders(training):
            places[child.name] = str(child)
            files["train"] |= dict.fromkeys(image_files(child, root), child.name)
    test = _find(root, "Final_Test/Images")
    if test:
        table = _test_table(root, test)
        rows = read_label_table(table, ("filename", "classid"))
        prefix = test.relative_to(root).as_posix()
        files["test"] = {f"{prefix}/{row.filename}": row.label for row in rows}
        places |= {row.label: f"{table}, line {row.line}" for row in rows}
    if not files or not all(files.values()):
        raise MissingDataError(
            f"{root} has no GTSRB images in Final_Training/Images or Final_Test/Images. Correct the path."
        )

    classes, lookup = resolve_labels(places, spec, own=CLASSES, kind="index")
    parts = {}
    for split, labelled in files.items():
        labels = np.array([lookup[label] for label in labelled.values()])
        tracks = None
        if split == "train":
            tracks = np.unique([_track(file) for file in labelled], return_inverse=True)[1]
        parts[split] = Part.of_files(root, list(labelled), labels, tracks)

    def signature() -> str:
        return digest(files, files_signature(root, parts.values()))

    return Dataset(classes, parts, signature, (3, 32, 32), root)
