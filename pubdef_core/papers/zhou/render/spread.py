"""Figure 13: how widely the pool's weights are spread, node by node."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pubdef_core.papers.zhou.spread import weight_spread
from pubdef_core.report.figures import save_figure
from pubdef_core.report.tables import write_table

QUANTITIES = {"log_determinant": "Mean log eigenvalue of Σ", "entropy": "Entropy (nats per weight)"}


def render(folder: Path, *, members: Sequence[Path]) -> None:
    nodes = weight_spread(members)
    caption = (
        f"The spread of {len(members)} models' weights. With Σ the covariance of the weights into a node, "
        "log_determinant is the mean log of as many of its eigenvalues as can be non-zero, and entropy is "
        "that of a Gaussian with its diagonal, per weight."
    )
    write_table(nodes, folder / "nodes", caption)
    layers = nodes.groupby("layer", sort=False)
    means = layers.agg(
        nodes=("node", "size"), weights=("weights", "first"), **{q: (q, "mean") for q in QUANTITIES}
    )
    write_table(means.reset_index(), folder / "table", f"{caption} Means over each layer's nodes.")

    figure = Figure(figsize=(8, 5))
    panels = figure.subplots(len(QUANTITIES), sharex=True)
    for axes, (quantity, name) in zip(panels, QUANTITIES.items(), strict=True):
        for _, layer in layers:
            axes.plot(layer.index, layer[quantity].replace(-np.inf, np.nan), ".", ms=2)
        axes.set_ylabel(name)
    panels[-1].set_xlabel("Node, with a colour for each layer")
    figure.suptitle(f"Spread of the weights over {len(members)} models", fontweight="bold")
    save_figure(figure, folder / "spread")
