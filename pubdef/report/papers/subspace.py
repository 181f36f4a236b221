"""Whether the perturbations of one image share a subspace (PubDef §7.3 and §A.6.4).

Each store gives its first copy, and `groups` names each store's group. A zero perturbation has no direction
and is left out. Stores of unequal length are compared on the images that all of them hold.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pubdef.report.figures import COLOURS, save_figure
from pubdef.report.papers.heat_maps import write_map
from pubdef.report.tables import write_table
from pubdef.study.requests import Cell
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import derive_seed

ALL = "all"
PANELS_IN_A_ROW = 3
_SLAB = 8192
"""Pixels that are widened to float64 at a time."""


def cosine_by_group(stores: Sequence[AttackStore], groups: Sequence[str]) -> pd.DataFrame:
    """Figure 5: the mean cosine between two attacks on one image, group by group, averaged over images.

    With S_g the sum of a group's n_g unit perturbations, that is S_g·S_h / (n_g n_h) between groups and
    (S_g·S_g − n_g) / (n_g (n_g − 1)) within one. So memory holds a block per group, however many the stores.
    A cell with no pair is NaN.
    """
    length = _common_length(stores, groups)
    block_size = stores[0].clean.block_size
    names = list(dict.fromkeys(groups))
    places = [names.index(group) for group in groups]
    same = np.eye(len(names))
    total = np.zeros_like(same)
    images = np.zeros_like(same)
    for block, first in enumerate(range(0, length, block_size)):
        sums, counts = _unit_sums(stores, places, block, size=min(block_size, length - first))
        self_pairs = counts[:, :, None] * same
        cosines = np.stack([_gram(image) for image in sums]) - self_pairs
        pairs = counts[:, :, None] * counts[:, None, :] - self_pairs
        total += np.divide(cosines, pairs, out=np.zeros_like(pairs), where=pairs > 0).sum(0)
        images += (pairs > 0).sum(0)
    mean = np.divide(total, images, out=np.full_like(total, np.nan), where=images > 0)
    return pd.DataFrame(mean, index=pd.Index(names, name="group"), columns=names)


def _unit_sums(
    stores: Sequence[AttackStore], groups: Sequence[int], block: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum each group's unit perturbations on the first `size` images of a block.

    Return the (image, group, pixel) sums, and the (image, group) counts of the perturbations in them.
    """
    pixels = math.prod(stores[0].delta.array.shape[2:])
    counts = np.zeros((size, max(groups) + 1))
    sums = np.zeros((*counts.shape, pixels), np.float32)
    for store, group in zip(stores, groups, strict=True):
        delta = _perturbations(store, block)[:size].astype(np.float32)
        norms = np.linalg.norm(delta, axis=1)
        delta /= np.where(norms > 0, norms, 1)[:, None]
        sums[:, group] += delta
        counts[:, group] += norms > 0
    return sums, counts


def explained_variance(
    stores: Sequence[AttackStore], groups: Sequence[str], samples: Sequence[int]
) -> pd.DataFrame:
    """Figure 15: PCA of each sample's perturbations, in each group and in "all" together.

    `explained` is the share of the variance, from 0 to 1, in the first `components` principal components.
    A group whose perturbations do not vary, as when it has only one, has no rows.
    """
    length = _common_length(stores, groups)
    if ALL in groups:
        raise PubDefError(f"'{ALL}' stands for every group together. Give that group another name.")
    rows = []
    for sample in samples:
        if not 0 <= sample < length:
            raise PubDefError(f"There is no sample {sample}: the attacks share samples 0 to {length - 1}.")
        block, offset = divmod(sample, stores[0].clean.block_size)
        # The copy lets go of the rest of the block.
        deltas = np.stack([_perturbations(store, block)[offset].copy() for store in stores])
        moved = deltas.any(1)
        for name in (*dict.fromkeys(groups), ALL):
            chosen = moved & np.array([name in (group, ALL) for group in groups])
            shares = _cumulative_shares(deltas[chosen])
            rows += [(sample, name, k, share) for k, share in enumerate(shares, 1)]
    return pd.DataFrame(rows, columns=["sample", "group", "components", "explained"])


def _cumulative_shares(points: np.ndarray) -> np.ndarray:
    """Return the share of the points' variance in their first 1, 2, … principal components.

    The centred Gram matrix has the covariance's nonzero eigenvalues, and is far smaller.
    """
    if (points == points[:1]).all():
        return np.empty(0)
    count, pixels = points.shape
    centring = np.eye(count) - 1 / count
    largest_first = np.linalg.eigvalsh(centring @ _gram(points) @ centring)[::-1]
    variances = largest_first[: min(count - 1, pixels)]
    cumulative = variances.clip(min=0).cumsum()
    return cumulative / cumulative[-1]


def _gram(vectors: np.ndarray) -> np.ndarray:
    gram = np.zeros((len(vectors), len(vectors)))
    for first in range(0, vectors.shape[1], _SLAB):
        slab = vectors[:, first : first + _SLAB].astype(np.float64)
        gram += slab @ slab.T
    return gram


def _perturbations(store: AttackStore, block: int) -> np.ndarray:
    delta = store.delta.read(0, block)[0]
    return delta.reshape(len(delta), -1)


def _common_length(stores: Sequence[AttackStore], groups: Sequence[str]) -> int:
    """Check that the stores attack the same images, and return how many they all hold."""
    if not stores or len(stores) != len(groups):
        raise PubDefError(f"Give some attacks and a group for each, not {len(stores)} and {len(groups)}.")
    for store in stores:
        if store.attributes["cropped"]:
            raise PubDefError(f"{store.path} attacks random crops, which do not line up. Use test attacks.")
        if store.attributes["images_digest"] != stores[0].attributes["images_digest"]:
            raise PubDefError(f"{store.path} and {stores[0].path} attack different images.")
    return min(len(store) for store in stores)


def _stores(images: Path, cells: Sequence[Cell]) -> tuple[list[AttackStore], list[str]]:
    clean = ImageStore(images)
    return [AttackStore(cell.store, clean) for cell in cells], [cell.group for cell in cells]


def cosines(folder: Path, *, images: Path, cells: Sequence[Cell], paper: str | None) -> None:
    """Figure 5: the mean cosine between attacks from each two groups."""
    frame = cosine_by_group(*_stores(images, cells))
    write_map(folder, frame, "Mean cosine between two attacks on one image", table="figure-5", paper=paper)


def components(folder: Path, *, images: Path, cells: Sequence[Cell], count: int, seed: int) -> None:
    """Figure 15: the principal components of the attacks on `count` random test images."""
    stores, groups = _stores(images, cells)
    order = np.random.RandomState(derive_seed(seed, "pca") % 2**32).permutation(len(stores[0]))
    samples = sorted(order[:count].tolist())
    frame = explained_variance(stores, groups, samples)
    caption = (
        "The share of the variance of one test image's perturbations in their first principal components."
    )
    write_table(frame, folder / "table", caption)

    rows = math.ceil(len(samples) / PANELS_IN_A_ROW)
    columns = min(len(samples), PANELS_IN_A_ROW)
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
