"""A folder of test images with a table of their labels."""

import os
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from pubdef_core.data.dataset import Dataset, Part
from pubdef_core.data.label_table import Row, read_label_table
from pubdef_core.data.labels import resolve_labels
from pubdef_core.data.listing import files_signature, image_files, require_folder
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest, file_digest
from pubdef_core.study.data import DataSpec


def _loose(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()


class _Files:
    """Finds the image that a row means: by its path, else by its name, with or without the extension."""

    def __init__(self, root: Path, table: Path) -> None:
        self.root, self.table = root, table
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
        matches = sorted(self.loose.get(_loose(path), ()))
        if len(matches) == 1:
            return matches[0]
        where = f"{self.table}, line {row.line}"
        if matches:
            raise PubDefError(
                f"{where}: '{row.filename}' could be {matches[0]} or {matches[1]}. Write the whole path."
            )
        raise PubDefError(f"{where}: {self.root} has no image '{row.filename}'. Correct or remove the row.")


def read_labelled(root: Path, table: Path, spec: DataSpec) -> Dataset:
    require_folder(root)
    rows, files = read_label_table(table), _Files(root, table)
    places: dict[str, str] = {}
    for row in rows:
        places.setdefault(row.label, f"{table}, line {row.line}")
    classes, lookup = resolve_labels(places, spec)
    by_file: dict[str, Row] = {}
    for row in rows:
        first = by_file.setdefault(files.find(row), row)
        if lookup[first.label] != lookup[row.label]:
            raise PubDefError(
                f"{table}: '{row.filename}' is '{first.label}' on line {first.line} and '{row.label}' on "
                f"line {row.line}. Keep one."
            )
    test = Part.of_files(root, list(by_file), np.array([lookup[row.label] for row in by_file.values()]))
    signature = cache(lambda: digest(file_digest(table), files_signature(root, [test])))
    return Dataset(classes, {"test": test}, signature, root=root)
