"""The rows of a labels table, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pubdef_core.data.dataset import MissingDataError
from pubdef_core.errors import PubDefError

_DELIMITERS = ",;\t|"
_FORMULA_ERRORS = ("#N/A", "#REF", "#VALUE", "#NAME", "#DIV/0", "#NUM", "#NULL")
_TITLE_ROWS = 50
"""How far down the header may be."""


class Row(NamedTuple):
    line: int
    filename: str
    label: str


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell).casefold()


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [_clean(cell) for cell in cells]
    except csv.Error as error:
        raise PubDefError(f"{path}, line {reader.line_num}: {error}. Check the quotes above it.") from error


def read_label_table(path: Path, columns: tuple[str, str] = ("filename", "label")) -> list[Row]:
    """The header is the first row with both `columns`, and the delimiter the one that shows them."""
    if not path.is_file():
        raise MissingDataError(f"There is no labels table at {path}. Correct data.labels.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PubDefError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in islice(rows, _TITLE_ROWS):
            if set(columns) <= set(header := [_heading(cell) for cell in cells]):
                return _body(path, rows, header, columns)
    raise PubDefError(
        f"{path} needs a header with the columns '{columns[0]}' and '{columns[1]}'. "
        f"It starts with {text.lstrip().partition(chr(10))[0][:100]!r}."
    )


def _body(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], columns: tuple[str, str]
) -> list[Row]:
    for column in columns:
        if header.count(column) > 1:
            raise PubDefError(f"{path} has more than one column '{column}'. Keep one.")
    body, splits = [], set()
    for line, cells in rows:
        if not any(cells) or [_heading(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise PubDefError(
                f"{path}, line {line}: the row has more cells than the header. "
                "Put quotes around a value that holds the delimiter."
            )
        named = dict(zip(header, cells, strict=False))
        filename, label = (named.get(column, "") for column in columns)
        if not (filename and label):
            raise PubDefError(
                f"{path}, line {line}: the row '{filename or label}' has no {columns[bool(filename)]}. "
                "Fill it in, or remove the row."
            )
        if "\n" in filename + label:
            raise PubDefError(f"{path}, line {line}: a value spans several lines. Check the quotes above it.")
        if label.upper().rstrip("!?") in _FORMULA_ERRORS:
            raise PubDefError(f"{path}, line {line}: the label is a formula's error, {label}. Correct it.")
        splits.add(named.get("split", "").casefold())
        if len(splits - {""}) > 1:
            raise PubDefError(
                f"{path}, line {line}: the column 'split' has several values, and a table's images are all "
                "test images. Keep the test rows only or, to train, use train/ and test/ folders."
            )
        body.append(Row(line, filename, label))
    if not body:
        raise PubDefError(f"{path} has no rows under its header. Add one for each image.")
    return body
