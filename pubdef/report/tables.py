"""One table as CSV, Markdown and LaTeX. Text stays text in all three: no formula, markup or macro runs."""

import re
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pubdef_core.files import replacing

FORMATS = (".csv", ".md", ".tex")
MISSING = "–"

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
# An underscore inside a word is not markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # The \\ that ends the row above would take these for its own arguments.
        "]": "{]}",
        "*": "{*}",
        "–": "--",
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "→": r"$\to$",
        "ε": r"$\epsilon$",
        "σ": r"$\sigma$",
        "ℓ": r"$\ell$",
        "∞": r"$\infty$",
    }
)


class Readable(NamedTuple):
    """A table as text that is not yet escaped."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    """Whether each column holds numbers."""


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _on_one_line(value: object) -> str:
    return " ".join(str(value).split())


def _present(column: pd.Series) -> list[Any]:
    return [value for value in column if not _is_missing(value)]


def _usual_decimals(column: pd.Series) -> int:
    """Percentages get one decimal, and smaller quantities more."""
    largest = max((abs(value) for value in _present(column) if _is_number(value)), default=0)
    if largest >= 10 or largest == 0:
        return 1
    if largest > 1:
        return 2
    return 3


def _as_text(value: Any, float_format: str) -> str:
    if _is_missing(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return format(value, float_format)
    return _on_one_line(value)


def _column_as_text(column: pd.Series, decimals: int | None) -> list[str]:
    if column.name == "p_value":
        return [_as_text(value, ".2g") for value in column]
    if decimals is None:
        decimals = _usual_decimals(column)
    return [_as_text(value, f"z.{decimals}f") for value in column]


def readable(frame: pd.DataFrame, decimals: int | None = None) -> Readable:
    """Turn a frame into text. By default, each column gets the decimals that suit its numbers."""
    columns = [column for _, column in frame.items()]
    texts = [_column_as_text(column, decimals) for column in columns]
    return Readable(
        header=[_on_one_line(name) for name in frame.columns],
        rows=[list(row) for row in zip(*texts, strict=True)],
        numeric=[all(map(_is_number, _present(column))) for column in columns],
    )


def _inert(value: Any) -> Any:
    """Prepare a value for a CSV file. Text that a spreadsheet would run gets an apostrophe in front."""
    if isinstance(value, float | np.floating):
        return float(f"{value:z.10g}")
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _csv(frame: pd.DataFrame) -> str:
    rows = [[_inert(value) for value in row] for row in frame.itertuples(index=False, name=None)]
    safe = pd.DataFrame(rows, columns=[_inert(name) for name in frame.columns], dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))


def escape(text: str) -> str:
    """Escape text for Markdown."""
    text = _on_one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown(table: Readable, caption: str) -> str:
    lines = [[escape(cell) for cell in row] for row in (table.header, *table.rows)]
    lines.insert(1, ["---:" if is_numeric else ":---" for is_numeric in table.numeric])
    return f"{escape(caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"


def _latex(table: Readable, caption: str) -> str:
    alignment = "".join("r" if is_numeric else "l" for is_numeric in table.numeric)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption.translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(table.header),
        r"\midrule",
        *map(_latex_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_readable(frame: pd.DataFrame, stem: Path, caption: str, *, decimals: int | None = None) -> None:
    """Write `stem`.md and `stem`.tex."""
    table = readable(frame, decimals)
    caption = _on_one_line(caption)
    write_text(Path(f"{stem}.md"), markdown(table, caption))
    write_text(Path(f"{stem}.tex"), _latex(table, caption))


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    write_text(path, _csv(frame))


def write_table(frame: pd.DataFrame, stem: Path, caption: str, *, decimals: int | None = None) -> None:
    """Write `stem`.csv, .md and .tex, each whole or not at all. The index is left out.

    `decimals` is for Markdown and LaTeX. The CSV keeps ten digits.
    """
    write_readable(frame, stem, caption, decimals=decimals)
    write_csv(frame, Path(f"{stem}.csv"))
