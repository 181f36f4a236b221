"""How widely a pool's weights are spread (Zhou et al., §4.5 and Figure 13)."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from safetensors import SafetensorError, safe_open

from pubdef.inputs.models.card import WEIGHTS
from pubdef.report.figures import save_figure
from pubdef.report.tables import write_table
from pubdef_core.errors import DamagedArtifactError, PubDefError

QUANTITIES = {"log_determinant": "Mean log eigenvalue of Σ", "entropy": "Entropy (nats per weight)"}


def weight_spread(members: Sequence[Path]) -> pd.DataFrame:
    """One row for each node (output unit or filter) of each layer, over M saved models of one architecture.

    The paper plots log|Σ|, with Σ the covariance across models of the d weights into a node. Σ has rank
    r = min(M − 1, d) at most, so |Σ| = 0 whenever d ≥ M. Two quantities that stay defined take its place:

    - `log_determinant` = (1/r) Σᵢ log λᵢ over the r largest eigenvalues of Σ. This is log|Σ|/d when M > d.
      Otherwise it grows with d/M, so compare it only at equal d and M.
    - `entropy` = (1/d) Σⱼ ½ log(2πe Σⱼⱼ), in nats per weight: that of a Gaussian with Σ's diagonal.

    `weights` is d. Biases and normalisation layers are left out. As in the paper, nodes are matched by
    position. Where models do not vary in a direction that a quantity counts, it is −inf.
    """
    if len(members) < 2:
        raise PubDefError(f"The spread of weights needs 2 models or more, not {len(members)}.")
    shapes = _layer_shapes(members[0])
    if not shapes:
        raise PubDefError(f"{members[0]} has no dense or convolutional layer to measure.")
    for member in members[1:]:
        if _layer_shapes(member) != shapes:
            raise PubDefError(
                f"{member} and {members[0]} differ in architecture, so have no nodes in common."
            )
    return pd.concat([_layer_spread(members, key) for key in shapes], ignore_index=True)


def _layer_spread(members: Sequence[Path], key: str) -> pd.DataFrame:
    weights = np.stack([_read(member, key) for member in members], axis=1)
    nodes, models, d = weights.shape
    log_determinant = np.empty(nodes)
    entropy = np.empty(nodes)
    for node in range(nodes):
        centred = weights[node] - weights[node].mean(0, dtype=np.float64)
        singular = np.linalg.svd(centred, compute_uv=False)[: min(models - 1, d)]
        singular[singular < 1e-10 * singular[0]] = 0
        with np.errstate(divide="ignore"):
            log_determinant[node] = np.log(singular**2 / (models - 1)).mean()
            entropy[node] = np.log(2 * np.pi * np.e * centred.var(0, ddof=1)).mean() / 2
    described = {"layer": key.removesuffix(".weight"), "node": np.arange(nodes), "weights": d}
    return pd.DataFrame(described | {"log_determinant": log_determinant, "entropy": entropy})


def _read(member: Path, key: str) -> np.ndarray:
    """One layer as (node, weight). The pool is never in memory whole."""
    with safe_open(member / WEIGHTS, framework="numpy") as file:
        layer = file.get_tensor(key)
    return layer.reshape(len(layer), -1)


def _padded(key: str) -> str:
    """Pad a name's numbers with zeros, so that layer 2 sorts before layer 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(8), key)


def _layer_shapes(member: Path) -> dict[str, list[int]]:
    """Return each weight matrix's shape. They are sorted by name, since the file keeps no order."""
    try:
        with safe_open(member / WEIGHTS, framework="numpy") as file:
            keys = sorted(file.keys(), key=_padded)
            shapes = {key: file.get_slice(key).get_shape() for key in keys}
    except FileNotFoundError:
        raise PubDefError(f"{member} is not a single model's folder: it has no {WEIGHTS}.") from None
    except SafetensorError as error:
        raise DamagedArtifactError(member, f"{WEIGHTS} is unreadable") from error
    return {key: shape for key, shape in shapes.items() if key.endswith("weight") and len(shape) > 1}


def spread(folder: Path, *, members: Sequence[Path]) -> None:
    """Figure 13: how widely the pool's weights are spread, node by node."""
    nodes = weight_spread(members)
    caption = (
        f"The spread of {len(members)} models' weights. With Σ the covariance of the weights into a node, "
        "log_determinant is the mean log of as many of its eigenvalues as can be non-zero, and entropy is "
        "that of a Gaussian with its diagonal, per weight."
    )
    write_table(nodes, folder / "nodes", caption)
    layers = nodes.groupby("layer", sort=False)
    means = layers.agg(
        nodes=("node", "size"),
        weights=("weights", "first"),
        log_determinant=("log_determinant", "mean"),
        entropy=("entropy", "mean"),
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
