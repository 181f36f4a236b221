import csv

import numpy as np
import pandas as pd

from pubdef.report.figures import heat_map, save_figure
from pubdef.report.tables import write_table


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "-2+3", "@sum", "a|b\n<i>*c*", r"\input{x} 5% & a_b", "[1]"]
    frame = pd.DataFrame(
        {"+name": names, "change": [-12.5, 0.1 + 0.2, np.nan, 1, 2, 3]}, index=list("uvwxyz")
    )
    write_table(frame, tmp_path / "v1.2", "100% <b>")
    with (tmp_path / "v1.2.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows[:4] == [["'+name", "change"], ["'=1+1", "-12.5"], ["'-2+3", "0.3"], ["'@sum", ""]]
    assert [row[0] for row in rows[4:]] == names[3:]
    markdown, latex = ((tmp_path / f"v1.2.{suffix}").read_text(encoding="utf-8") for suffix in ("md", "tex"))
    assert markdown.startswith("100% &lt;b&gt;\n")
    assert r"| a\|b &lt;i&gt;\*c\* | 1.0 |" in markdown
    assert r"\caption{100\% \textless{}b\textgreater{}}" in latex
    assert r"\textbackslash{}input\{x\} 5\% \& a\_b & 2.0 \\" in latex
    assert "{[}1{]} & 3.0" in latex
    assert len(list(tmp_path.iterdir())) == 3


def test_a_figure_takes_any_name_and_repeats_exactly(tmp_path):
    frame = pd.DataFrame([[10, np.nan], [55.5, 90]], index=[r"$\nosuch{$", "b"], columns=["$x^$", "y"])
    for stem in "ab":
        figure = heat_map(frame, title="$_$", marked_rows=["b"])
        save_figure(figure, tmp_path / stem)
    assert [text.get_text() for text in figure.axes[0].texts] == ["10.0", "55.5", "90.0"]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [r"$\nosuch{$", "● b"]
    for suffix in ("png", "pdf"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()
