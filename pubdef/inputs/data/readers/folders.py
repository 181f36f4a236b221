"""Reads a folder for each class, alone or under train/, val/ and test/."""

import unicodedata
from functools import cache
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Dataset, Part
from pubdef.inputs.data.labels import as_index, resolve_labels
from pubdef.inputs.data.listing import files_signature, image_files, require_folder, subfolders, visible
from pubdef.inputs.data.readers.folder_layout import (
    check_are_classes,
    check_test_has_labels,
    find_splits,
    no_classes_error,
)
from pubdef.inputs.data.readers.table import read_tables
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef_core.errors import PubDefError

ROBOFLOW_TABLE = "_classes.csv"


def _class_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError:
        raise PubDefError(
            f"The name of the class folder {bytes(folder)!r} is not UTF-8. Rename it."
        ) from None
    return unicodedata.normalize("NFC", folder.name)


def _class_files(folder: Path, root: Path) -> dict[Path, list[str]]:
    """The images in each class folder that has any."""
    files = {}
    for child in subfolders(folder):
        images = image_files(child, root)
        if images:
            files[child] = images
    if not files:
        raise no_classes_error(folder, root)
    return files


def _check_implied_classes(
    folders: dict[Split, Path], files: dict[Split, dict[Path, list[str]]], places: dict[str, str]
) -> None:
    """Stop if the folders leave it unclear which classes there are."""
    main: Split = "train" if "train" in folders else "test"
    names = {_class_name(child) for child in files[main]}
    extra = sorted(places.keys() - names)
    if extra:
        raise PubDefError(
            f"{places[extra[0]]} is a class with no images in {folders[main]}. "
            "Correct its name, or list all the classes under data.classes.",
            keys=["data.classes"],
        )
    for child in subfolders(folders[main]):
        if child not in files[main] and not visible(child):
            raise PubDefError(
                f"{child} is empty, so it may or may not count as a class. "
                "Remove it, or list the classes under data.classes.",
                keys=["data.classes"],
            )


def _kind(places: dict[str, str], spec: DataSpec) -> str | None:
    """How to read the folders' names: "name", or None for whichever of names and indices fits."""
    if spec.classes:
        if spec.classes != "imagenet" and places.keys() <= set(spec.classes):
            return "name"
        return None
    numbers = [number for number in map(as_index, sorted(places)) if number is not None]
    undecided = spec.label_type is None and spec.label_base is None
    if undecided and len(numbers) == len(places) and numbers != sorted(numbers):
        raise PubDefError(
            f"The class folders in {Path(next(iter(places.values()))).parent} are numbers, which sort one "
            "way as text (1, 10, 2, as ImageFolder does) and another as indices (1, 2, 10). "
            "Set data.label_type to 'name' for the first, or to 'index' for the second.",
            keys=["data.label_type"],
        )
    return "name"


def _spare_part(folder: Path, root: Path, lookup: dict[str, int]) -> Part:
    """Images that only serve to find copies. Those of no known class get the label -1."""
    files = image_files(folder, root)
    names = [(root / file).relative_to(folder).parts[0] for file in files]
    labels = [lookup.get(unicodedata.normalize("NFC", name), -1) for name in names]
    return Part.of_files(root, files, np.array(labels, np.int64))


def read_folder(root: Path, spec: DataSpec, *, val_is_test: bool = False) -> Dataset:
    require_folder(root)
    folders = find_splits(root, spec, val_is_test=val_is_test)
    tables = {split: folder / ROBOFLOW_TABLE for split, folder in folders.items()}
    if all(table.is_file() and not subfolders(table.parent) for table in tables.values()):
        return read_tables(root, tables, spec)
    if not spec.name:
        check_test_has_labels(folders)
    spare = None
    if "train" not in folders:
        spare = folders.pop("validation", None)

    files = {split: _class_files(folder, root) for split, folder in folders.items()}
    places = {_class_name(child): str(child) for children in files.values() for child in children}
    class_folders = files.get("train", files["test"])
    if not spec.classes:
        check_are_classes(class_folders)
        _check_implied_classes(folders, files, places)
    on_disk = {_class_name(child): child.name for child in class_folders}
    classes, lookup = resolve_labels(places, spec, kind=_kind(places, spec), spelled=on_disk)

    parts = {}
    for split, children in sorted(files.items()):
        labels = [lookup[_class_name(child)] for child in children]
        counts = [len(names) for names in children.values()]
        names = [name for names in children.values() for name in names]
        parts[split] = Part.of_files(root, names, np.repeat(labels, counts))
    signature = cache(lambda: files_signature(root, parts.values()))
    spare_validation = None
    if spare:
        spare_validation = _spare_part(spare, root, lookup)
    return Dataset(classes, parts, signature, root=root, spare_validation=spare_validation)
