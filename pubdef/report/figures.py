"""The look of every figure. Importing this sets the defaults of matplotlib; no display is needed."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from pubdef.study.facts import Facts
from pubdef_core.files import replacing
from pubdef_core.threats import THREATS

FORMATS = {"png": {"Software": None}, "pdf": {"CreationDate": None}}
"""Each format, with the metadata that is left out because it would change from run to run."""
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B7280", "#1F2933")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
GREY = COLOURS[6]

mpl.rcdefaults()  # A user's own matplotlibrc must not change the files.
mpl.rcParams.update(
    {
        "text.parse_math": False,  # A name may hold a dollar sign.
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titleweight": "bold",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
        "grid.color": "#E4E7EB",
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
        "savefig.dpi": 150,
        "pdf.fonttype": 42,
    }
)


def save_figure(figure: Figure, stem: Path) -> None:
    """Write `stem`.png and `stem`.pdf. The same figure gives the same bytes."""
    for suffix, metadata in FORMATS.items():
        with replacing(Path(f"{stem}.{suffix}")) as draft:
            figure.savefig(draft, format=suffix, metadata=metadata)


def budget_curves(frame: pd.DataFrame, facts: Facts) -> Figure:
    """Plot each defense's worst case against ε."""
    figure = Figure(figsize=(6.4, 3.6))
    axes = figure.subplots()
    lines = {}
    for name, rows in frame.groupby("defense"):
        (line,) = axes.plot(rows["epsilon"], rows["worst"], marker="o")
        lines[str(name)] = line
    budgets = sorted(set(frame["epsilon"]))
    axes.axvline(facts.epsilon, color=GREY, linestyle=":")
    axes.set_xticks(budgets, [str(THREATS[facts.norm](budget)) for budget in budgets])
    axes.set(xlabel=f"ε ({facts.threat.symbol})", ylabel="worst-case accuracy (%)", ylim=(0, 100))
    axes.grid(axis="y")
    figure.legend(lines.values(), lines.keys(), loc="outside right center")
    return figure


def effort_curves(frame: pd.DataFrame) -> Figure:
    """Plot the lowest accuracy that the attacker reaches with so many passes. A dot is one attack.

    Those that ran on only some of the images have a faint line of their own.
    """
    figure = Figure(figsize=(6.4, 3.2))
    axes = figure.subplots()
    lines = {}
    for index, ((name, threat), rows) in enumerate(frame.groupby(["defense", "threat"])):
        style = "-"
        label = str(name)
        if threat == "twin":
            style = "--"
            label += ", with a twin"
        color = f"C{index}"
        for images, part in rows.groupby("n"):
            alpha = 1 if images == rows["n"].max() else 0.3
            (line,) = axes.step(part["passes"], part["worst"], style, where="post", color=color, alpha=alpha)
            axes.plot(part["passes"], part["accuracy"], ".", color=color, alpha=alpha)
            lines[label] = line
    axes.set(xscale="log", xlabel="gradient passes for each image")
    axes.set(ylabel="worst-case accuracy (%)", ylim=(0, 100))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    axes.grid(axis="y")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=3)
    return figure


def price_curves(frame: pd.DataFrame) -> Figure:
    """Plot worst-case against clean accuracy: a point for each model, with the worst case's 95% interval."""
    figure = Figure(figsize=(4.4, 3.4))
    axes = figure.subplots()
    for _, curve in frame.groupby("made_from", sort=False):
        by_accuracy = curve.sort_values(["clean", "worst"], ascending=False)
        unbeaten = by_accuracy[by_accuracy["worst"] == by_accuracy["worst"].cummax()]
        axes.plot(unbeaten["clean"], unbeaten["worst"], color=GREY, linewidth=1)
    points: list[Any] = []  # Matplotlib's types do not admit error bars to a legend, though it draws them.
    for row in frame.itertuples():
        interval = [[max(0, row.worst - row.worst_ci_low)], [max(0, row.worst_ci_high - row.worst)]]
        marker = "s" if row.defense == row.made_from else "o"
        points.append(axes.errorbar(row.clean, row.worst, interval, marker=marker, linewidth=1, capsize=3))
    axes.set(xlabel="accuracy with no attack (%)", ylabel="worst-case accuracy (%)")
    axes.set_ylim(bottom=0)
    axes.margins(x=0.15)
    axes.grid()
    figure.legend(points, map(str, frame["defense"]), loc="outside upper center", ncols=2)
    return figure


def _range_of(values: np.ndarray) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    if not known.size:
        return 0, 1
    return known.min(), known.max()


def _inches_for(labels: list[str]) -> float:
    """Estimate the length of the longest label."""
    return 0.075 * max(map(len, labels), default=0)


def _write_numbers(axes: Axes, values: np.ndarray, low: float, high: float) -> None:
    """Write each known value into its cell, in an ink that shows on the cell's colour."""
    decimals = 2 if max(abs(low), abs(high)) <= 1 else 1
    for (y, x), value in np.ndenumerate(values):
        if np.isfinite(value):
            ink = "black" if value - low > 0.55 * (high - low) else "white"
            text = f"{value:z.{decimals}f}"
            axes.text(x, y, text, ha="center", va="center", fontsize=7, color=ink, in_layout=False)


def heat_map(
    frame: pd.DataFrame,
    *,
    title: str,
    marked_rows: Collection[str] = (),
    limits: tuple[float, float] | None = None,
) -> Figure:
    """Draw a frame as coloured cells with their numbers. Marked rows get a dot and bold type.

    The colours span `limits`, by default the frame's own range.
    """
    values = frame.to_numpy(dtype=float)
    low, high = limits or _range_of(values)
    rows = [f"● {name}" if name in marked_rows else str(name) for name in frame.index]
    columns = [str(name) for name in frame.columns]
    width = max(1.5 + _inches_for(rows) + 0.45 * len(columns), 0.1 * len(title))
    height = 1.2 + 0.7 * _inches_for(columns) + 0.28 * len(rows)
    figure = Figure(figsize=(width, height))
    axes = figure.subplots()
    image = axes.imshow(values, cmap="viridis", vmin=low, vmax=high, aspect="auto")
    axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), rows)
    for name, label in zip(frame.index, axes.get_yticklabels(), strict=True):
        if name in marked_rows:
            label.set_fontweight("bold")
    _write_numbers(axes, values, low, high)
    axes.set_xlabel(str(frame.columns.name or ""))
    axes.set_ylabel(str(frame.index.name or ""))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, fontweight="bold")
    figure.colorbar(image, ax=axes, aspect=30, pad=0.02)
    return figure
