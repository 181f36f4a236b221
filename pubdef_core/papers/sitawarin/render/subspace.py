"""The adversarial subspace (PubDef §7.3)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.papers.sitawarin.render.heat_maps import write_map
from pubdef_core.papers.sitawarin.subspace import ALL, cosine_by_group, explained_variance
from pubdef_core.provenance import derive_seed
from pubdef_core.report.figures import COLOURS, save_figure
from pubdef_core.report.tables import write_table
from pubdef_core.study.requests import Cell

PANELS_IN_A_ROW = 3


def _stores(images: Path, cells: Sequence[Cell]) -> tuple[list[AttackStore], list[str]]:
    clean = ImageStore(images)
    return [AttackStore(cell.store, clean) for cell in cells], [cell.group for cell in cells]


def cosines(folder: Path, *, images: Path, cells: Sequence[Cell], paper: str | None) -> None:
    """Figure 5."""
    frame = cosine_by_group(*_stores(images, cells))
    write_map(folder, frame, "Mean cosine between two attacks on one image", table="figure-5", paper=paper)


def components(folder: Path, *, images: Path, cells: Sequence[Cell], count: int, seed: int) -> None:
    """Figure 15."""
    stores, groups = _stores(images, cells)
    order = np.random.RandomState(derive_seed(seed, "pca") % 2**32).permutation(len(stores[0]))
    samples = sorted(order[:count].tolist())
    frame = explained_variance(stores, groups, samples)
    caption = (
        "The share of the variance of one test image's perturbations in their first principal components."
    )
    write_table(frame, folder / "table", caption)

    rows, columns = -(-len(samples) // PANELS_IN_A_ROW), min(len(samples), PANELS_IN_A_ROW)
    figure = Figure(figsize=(0.6 + 3 * columns, 2.8 * rows))
    for position, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, position)
        for group, colour in zip((*dict.fromkeys(groups), ALL), COLOURS, strict=False):
            curve = frame[(frame["sample"] == sample) & (frame["group"] == group)]
            axes.plot(curve["components"], curve["explained"], ".-", color=colour, markersize=3, label=group)
        for level in (0.9, 0.95):
            axes.axhline(level, color="grey", linestyle="--", linewidth=0.7)
        axes.set(
            title=f"Test image {sample}", xlabel="components", ylabel="explained variance", ylim=(0, 1.02)
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    save_figure(figure, folder / "figure")
