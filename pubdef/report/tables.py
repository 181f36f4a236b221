"""One table as CSV, Markdown and LaTeX. Text stays text in all three: no formula, markup or macro runs."""

import re
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pubdef_core.files import replacing

FORMATS = (".csv", ".md", ".tex")
MISSING = "–"
Readable = tuple[list[str], list[list[str]], list[bool]]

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


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(column: pd.Series, decimals: int | None) -> list[str]:
    """By default, percentages get one decimal and smaller quantities more."""
    largest = max((abs(value) for value in column.dropna() if _is_number(value)), default=0)
    if decimals is None:
        decimals = 1 if largest >= 10 or largest == 0 else 2 if largest > 1 else 3

    def text(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return MISSING
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, float | np.floating):
            return f"{value:.2g}" if column.name == "p_value" else f"{value:z.{decimals}f}"
        return " ".join(str(value).split())

    return [text(value) for value in column]


def readable(frame: pd.DataFrame, decimals: int | None = None) -> Readable:
    """The header and the rows as unescaped text, and whether each column holds numbers."""
    columns = [column for _, column in frame.items()]
    return (
        [" ".join(str(name).split()) for name in frame.columns],
        [list(row) for row in zip(*(_shown(column, decimals) for column in columns), strict=True)],
        [all(map(_is_number, column.dropna())) for column in columns],
    )


def _inert(value: Any) -> Any:
    """A spreadsheet reads a cell that starts with an apostrophe as text."""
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
    """For Markdown."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown(table: Readable, caption: str) -> str:
    header, rows, numeric = table
    lines = [[escape(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---:" if number else ":---" for number in numeric])
    return f"{escape(caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(table: Readable, caption: str) -> str:
    header, rows, numeric = table
    head, *body = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (header, *rows)]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption.translate(_LATEX)}}}",
        rf"\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_readable(frame: pd.DataFrame, stem: Path, caption: str, *, decimals: int | None = None) -> None:
    """Write `stem`.md and `stem`.tex."""
    table, caption = readable(frame, decimals), " ".join(caption.split())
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
