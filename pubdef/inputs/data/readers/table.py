"""Reads images whose labels are in a table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np

from pubdef.inputs.data.dataset import Classes, Dataset, Part
from pubdef.inputs.data.label_table import ALL_ARE_TEST, Row, Table, read_table
from pubdef.inputs.data.labels import resolve_labels
from pubdef.inputs.data.listing import files_signature, image_files, require_folder
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.inputs.data.split_names import names_only_a_split, split_in
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest, file_digest


def _loose(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()


class _Files:
    """Finds the image that a row means: by its path, else by its name, with or without the extension."""

    def __init__(self, root: Path, table: Path) -> None:
        self.root = root
        self.table = table
        self.exact: dict[str, str] = {}
        self.loose = defaultdict[str, set[str]](set)
        for file in image_files(root, root):
            path = unicodedata.normalize("NFC", file)
            self.exact[path] = file
            for alias in (_loose(path), _loose(path).rpartition("/")[2]):
                self.loose[alias].add(file)
                self.loose[alias.rpartition(".")[0]].add(file)

    def find(self, row: Row) -> str:
        path = row.filename.replace("\\", "/").removeprefix("./")
        if path in self.exact:
            return self.exact[path]
        # The path may be absolute, or start at the table.
        inside = Path(os.path.relpath(self.table.parent / path, self.root)).as_posix()
        if inside in self.exact:
            return self.exact[inside]
        alias = _loose(path)
        if alias not in self.loose:
            alias = re.sub(r"^(\d+)\.0+$", r"\1", alias)  # pandas may write the id 7 as 7.0.
        matches = sorted(self.loose.get(alias, ()))
        if len(matches) == 1:
            return matches[0]
        where = f"{self.table}, line {row.line}"
        if matches:
            raise PubDefError(
                f"{where}: '{row.filename}' could be {matches[0]} or {matches[1]}. Write the whole path, "
                "or set data.folder to the folder that the table is about."
            )
        raise PubDefError(f"{where}: {self.root} has no image '{row.filename}'. Correct or remove the row.")


def _labels(tables: Mapping[Path, Table], spec: DataSpec) -> tuple[Classes, dict[str, int]]:
    places: dict[str, str] = {}
    for path, table in tables.items():
        for row in table.rows:
            places.setdefault(row.label, f"{path}, line {row.line}")
    columns = list(dict.fromkeys(name for table in tables.values() for name in table.classes))
    if columns and not spec.classes:
        return resolve_labels(places, spec, own=columns, kind="name")
    return resolve_labels(places, spec)


def _labelled_files(folder: Path, path: Path, table: Table, lookup: Mapping[str, int]) -> dict[str, int]:
    """Each image's class, by its name relative to `folder`."""
    files = _Files(folder, path)
    by_file: dict[str, Row] = {}
    for row in table.rows:
        first = by_file.setdefault(files.find(row), row)
        if lookup[first.label] != lookup[row.label]:
            raise PubDefError(
                f"{path}: '{row.filename}' is '{first.label}' on line {first.line} and '{row.label}' on "
                f"line {row.line}. Keep one."
            )
    return {file: lookup[row.label] for file, row in by_file.items()}


def _check_one_split(path: Path, labelled: Mapping[str, int]) -> None:
    """Stop if the table lists images of several splits. A folder with one label is a class, not a split."""
    labels_under = defaultdict[str, set[int]](set)
    for file, label in labelled.items():
        for folder in file.split("/")[:-1]:
            labels_under[folder].add(label)
    mixed = [folder for folder, labels in labels_under.items() if len(labels) > 1]
    splits = {split_in(folder): folder for folder in mixed if names_only_a_split(folder)}
    if "train" in splits and len(splits) > 1:
        raise PubDefError(f"{path} lists images under {'/ and '.join(splits.values())}/, {ALL_ARE_TEST}")


def read_labelled(root: Path, path: Path, spec: DataSpec) -> Dataset:
    """Read the images under `root` that the table at `path` lists, all as test images."""
    require_folder(root)
    table = read_table(path)
    classes, lookup = _labels({path: table}, spec)
    labelled = _labelled_files(root, path, table, lookup)
    _check_one_split(path, labelled)
    test = Part.of_files(root, list(labelled), np.array(list(labelled.values())))
    signature = cache(lambda: digest(file_digest(path), files_signature(root, [test])))
    return Dataset(classes, {"test": test}, signature, root=root)


def read_tables(root: Path, paths: Mapping[Split, Path], spec: DataSpec) -> Dataset:
    """Read splits that each have a table beside their images, as Roboflow exports them."""
    # The training table comes first, since the first table's columns give the order of the classes.
    ordered = {split: paths[split] for split in get_args(Split) if split in paths}
    tables = {path: read_table(path) for path in ordered.values()}
    classes, lookup = _labels(tables, spec)
    parts = {}
    for split, path in ordered.items():
        labelled = _labelled_files(path.parent, path, tables[path], lookup)
        files = [(path.parent / file).relative_to(root).as_posix() for file in labelled]
        parts[split] = Part.of_files(root, files, np.array(list(labelled.values())))
    checksums = [file_digest(path) for path in tables]
    signature = cache(lambda: digest(checksums, files_signature(root, parts.values())))
    return Dataset(classes, parts, signature, root=root)
