"""Parses a table of labels, in the forms that spreadsheets and data frames save."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from pubdef.inputs.data.dataset import ANY_LAYOUT, MissingDataError
from pubdef.inputs.data.labels import as_index
from pubdef.inputs.data.split_names import split_in
from pubdef_core.errors import PubDefError

_DELIMITERS = ",;\t|"
_FORMULA_ERRORS = ("#N/A", "#REF", "#VALUE", "#NAME", "#DIV/0", "#NUM", "#NULL")
_TITLE_ROWS = 50
"""How far down the header may be."""
_FILE_COLUMNS = (
    *("filename", "filenames", "filepath", "filepaths", "imagepath", "imgpath", "path", "file", "fname"),
    *("imagefile", "imagename", "imgname", "image", "images", "img", "imageid", "imgid", "idcode", "id"),
)
"""Where a table has several, the first of these is taken."""
_LABEL_COLUMNS = (
    *("labels", "class", "classes", "classname", "classid", "category", "categoryid", "target"),
    *("diagnosis", "dx", "breed", "species"),
)
"""Other headings that are accepted where there is no `label`."""
_SPLIT_COLUMNS = ("split", "isvalid")
ALL_ARE_TEST = (
    "but the images in a table are all test images. Keep only the test rows or, to train, use train/ and "
    f"test/ folders. {ANY_LAYOUT}"
)


class Row(NamedTuple):
    line: int
    filename: str
    label: str


class Table(NamedTuple):
    rows: list[Row]
    classes: list[str]
    """In the table's order, if it has a column for each class. Otherwise empty."""


class _Columns(NamedTuple):
    filename: str
    labels: list[str]
    """The column of labels, or one for each class."""


class _Line(NamedTuple):
    number: int
    cells: dict[str, str]
    """By their headings."""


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


def _text(path: Path) -> str:
    if not path.is_file():
        raise MissingDataError(
            f"There is no labels table at {path}. Correct data.labels.", keys=["data.labels"]
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PubDefError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _file_column(header: list[str]) -> str | None:
    return next((name for name in _FILE_COLUMNS if name in header), None)


def _given_columns(wanted: tuple[str, str], header: list[str]) -> _Columns | None:
    filename, label = wanted
    if filename in header and label in header:
        return _Columns(filename, [label])
    return None


def _usual_columns(path: Path, header: list[str]) -> _Columns | None:
    filename = _file_column(header)
    labels = [name for name in _LABEL_COLUMNS if name in header]
    if "label" in header:
        labels = ["label"]
    if not (filename and labels):
        return None
    if len(labels) > 1:
        raise PubDefError(
            f"{path}: the labels could be in the column '{labels[0]}' or '{labels[1]}'. "
            "Name the right one 'label'."
        )
    return _Columns(filename, labels)


def _remaining_columns(header: list[str]) -> _Columns | None:
    """Take every column that names neither the file nor the split as a column of labels."""
    filename = _file_column(header)
    others = [name for name in header if name and name not in (*_FILE_COLUMNS, *_SPLIT_COLUMNS)]
    if filename and others:
        return _Columns(filename, others)
    return None


def _find_table(path: Path, text: str, columns_in: Callable[[list[str]], _Columns | None]) -> Table | None:
    """Try each delimiter, and take as the header the first row in which `columns_in` finds its columns."""
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in islice(rows, _TITLE_ROWS):
            header = [_heading(cell) for cell in cells]
            columns = columns_in(header)
            if columns:
                spelled = dict(zip(header, cells, strict=True))
                return _table(path, _lines(path, rows, header, columns), columns, spelled)
    return None


def _no_header_error(path: Path, text: str, columns: tuple[str, str]) -> PubDefError:
    start = text.lstrip().partition("\n")[0][:100]
    if "pixel" in start.lower():
        return PubDefError(
            f"{path} holds pixels, and names no image files. Save them as a NumPy archive with x_test and "
            "y_test, and name that under data.npz."
        )
    return PubDefError(
        f"{path} needs a header with the columns '{columns[0]}' and '{columns[1]}'. It starts with {start!r}."
    )


def read_label_table(path: Path, columns: tuple[str, str]) -> list[Row]:
    """Read a table whose file names and labels are in these two `columns`."""
    text = _text(path)
    table = _find_table(path, text, partial(_given_columns, columns))
    if table is None:
        raise _no_header_error(path, text, columns)
    return table.rows


def read_table(path: Path) -> Table:
    """Read a user's table. Exact headings are tried before guesses, so that no title passes for a header."""
    text = _text(path)
    if _heading(path.stem) == "samplesubmission":
        raise PubDefError(f"{path} holds a competition's placeholders. Name a table of true labels.")
    own = ("filename", "label")
    for columns_in in (partial(_given_columns, own), partial(_usual_columns, path), _remaining_columns):
        table = _find_table(path, text, columns_in)
        if table:
            return table
    raise _no_header_error(path, text, own)


def _lines(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], columns: _Columns
) -> list[_Line]:
    """Read the rows under the header, without empty rows and repeats of the header."""
    for column in (columns.filename, *columns.labels):
        if header.count(column) > 1:
            raise PubDefError(f"{path} has more than one column '{column}'. Keep one.")
    lines = []
    for line, cells in rows:
        if not any(cells) or [_heading(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise PubDefError(
                f"{path}, line {line}: the row has more cells than the header. "
                "Put quotes around a value that holds the delimiter."
            )
        by_heading = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
        lines.append(_Line(line, by_heading))
    if not lines:
        raise PubDefError(f"{path} has no rows under its header. Add one for each image.")
    return lines


def _check_one_split(path: Path, lines: list[_Line], column: str) -> None:
    """Stop if this column, by its heading or by its values, puts the rows in several splits."""
    firsts: dict[str, int] = {}
    for line, cells in lines:
        if cells[column]:
            firsts.setdefault(cells[column].casefold(), line)
    if len(firsts) < 2:
        return
    has_training = any(split_in(value) == "train" for value in firsts)
    if column in _SPLIT_COLUMNS or (has_training and all(map(split_in, firsts))):
        line = list(firsts.values())[1]
        raise PubDefError(f"{path}, line {line}: the column '{column}' has several values, {ALL_ARE_TEST}")


def _marked_class(where: str, marks: dict[str, str]) -> str:
    """The class whose column holds the row's 1."""
    numbers = {name: as_index(mark) for name, mark in marks.items()}
    for name, number in numbers.items():
        if number not in (0, 1):
            raise PubDefError(
                f"{where}: no column is named 'label'. The table cannot have a column for each class "
                f"either, since '{name}' holds '{marks[name]}' and not 0 or 1. "
                "Name the column of labels 'label'."
            )
    marked = [name for name, number in numbers.items() if number]
    if len(marked) != 1:
        raise PubDefError(
            f"{where}: the row marks {len(marked)} classes, and each image needs exactly one. "
            "Correct or remove the row."
        )
    return marked[0]


def _check_row(where: str, filename: str, label: str) -> None:
    if not (filename and label):
        lacking = "label" if filename else "filename"
        raise PubDefError(
            f"{where}: the row '{filename or label}' has no {lacking}. Fill it in, or remove the row."
        )
    if "\n" in filename + label:
        raise PubDefError(f"{where}: a value spans several lines. Check the quotes above it.")
    if label.upper().rstrip("!?") in _FORMULA_ERRORS:
        raise PubDefError(f"{where}: the label is a formula's error, {label}. Correct it.")


def _table(path: Path, lines: list[_Line], columns: _Columns, spelled: dict[str, str]) -> Table:
    """Turn the lines into rows of a file and a label. `spelled` gives each heading as it is written."""
    for column in spelled:
        if column not in (columns.filename, *columns.labels):
            _check_one_split(path, lines, column)
    is_one_hot = len(columns.labels) > 1
    classes = []
    if is_one_hot:
        classes = [spelled[name] for name in columns.labels]
    rows = []
    for line, cells in lines:
        where = f"{path}, line {line}"
        if is_one_hot:
            label = _marked_class(where, {spelled[name]: cells[name] for name in columns.labels})
        else:
            label = cells[columns.labels[0]]
        _check_row(where, cells[columns.filename], label)
        rows.append(Row(line, cells[columns.filename], label))
    return Table(rows, classes)
