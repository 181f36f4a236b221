"""The figures of Zhou et al., from the stored predictions of a pool whose members leak in turn.

A cell's source is `<what leaked>-<repeat>`, and its attack is named after its column.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pubdef_core.data.chunks import Chunked
from pubdef_core.evaluation.predictions import Predictions, majority

CLEAN = "clean"


class Measure(NamedTuple):
    """One repeat's figure for one cell of a table."""

    row: str
    column: str
    repeat: int
    value: float


def _attacked(scores: Predictions) -> Iterator[tuple[int, str, int]]:
    """Each attacked cell's number, column and repeat."""
    for number, cell in enumerate(scores.cells[1:], 1):
        yield number, cell.attack, int(cell.source.rpartition("-")[2])


def _accuracy(predicted: np.ndarray, scores: Predictions) -> float:
    return float(100 * np.mean(predicted == scores.labels))


def _strength(scores: Predictions, cell: int, leaked: slice, *, minimal: bool) -> tuple[float, float]:
    """The attack's success rate and mean ℓ2 norm, on images that the `leaked` members get right when clean.

    A `minimal` attack leaves an image as it is where it fails, so its norm counts successes only.
    """
    right = majority(scores.predicted(0)[leaked]) == scores.labels
    norms = Chunked(Path(scores.cells[cell].store), "l2").read_all()[0, : len(right)][right]
    if not right.any():
        return np.nan, np.nan
    if minimal:
        succeeded = norms > 0
        norms = norms[succeeded]
    else:
        wrong = majority(scores.predicted(cell)[leaked]) != scores.labels
        succeeded = wrong[right]
    if not len(norms):
        return 0.0, np.nan
    return float(100 * succeeded.mean()), float(norms.mean())


def pool_rows(pool: Predictions, sizes: Sequence[int], *, minimal: bool) -> Iterator[Measure]:
    """Measure a pool against each leaked member. Member r leaks in repeat r. A pool of n is the first n."""
    clean = pool.predicted(0)
    for cell, column, r in _attacked(pool):
        votes = pool.predicted(cell)
        rows = {"baseline": _accuracy(clean[r], pool), "static": _accuracy(votes[r], pool)}
        rows |= {f"random-model-{n}": _accuracy(votes[:n], pool) for n in sizes}
        rows |= {f"random-model-{n}-unleaked": _accuracy(np.delete(votes[:n], r, 0), pool) for n in sizes}
        rows |= {f"ensemble-{n}": _accuracy(majority(votes[:n]), pool) for n in sizes}
        rows["success"], rows["distortion"] = _strength(pool, cell, slice(r, r + 1), minimal=minimal)
        yield from (Measure(row, column, r, value) for row, value in rows.items())


def retrained_rows(pool: Predictions, *, minimal: bool) -> Iterator[Measure]:
    """Measure the pool that Ensemble-AdTrain has retrained, under the paper's names for its rows."""
    size = len(pool.members)
    names = {
        "static": "ensemble-adtrain",
        f"random-model-{size}": "ensemble-adtrain-random",
        f"random-model-{size}-unleaked": "ensemble-adtrain-random-unleaked",
        "success": "ensemble-adtrain-success",
        "distortion": "ensemble-adtrain-distortion",
    }
    for measure in pool_rows(pool, [size], minimal=minimal):
        if measure.row in names:
            yield measure._replace(row=names[measure.row])


def noisy_member_rows(member: Predictions, sizes: Sequence[int]) -> Iterator[Measure]:
    """Measure one member under weight noise. A vote of n is averaged over disjoint groups of n draws."""
    for cell, column, r in _attacked(member):
        draws = member.predicted(cell)
        yield Measure("random-weight", column, r, _accuracy(draws, member))
        for n in sizes:
            votes = [majority(draws[start : start + n]) for start in range(0, len(draws) - n + 1, n)]
            yield Measure(f"random-weight-{n}", column, r, _accuracy(np.stack(votes), member))


def noisy_pool_rows(pool: Predictions, sizes: Sequence[int]) -> Iterator[Measure]:
    """Measure a random member of a pool, under weight noise."""
    for cell, column, r in _attacked(pool):
        draws = pool.predicted(cell)
        for n in sizes:
            yield Measure(f"random-model-{n}-noisy", column, r, _accuracy(draws[pool.members < n], pool))


def exposed_rows(pool: Predictions) -> Iterator[Measure]:
    """Measure a pool against an attacker who holds every member. There is only one repeat."""
    for number, cell in enumerate(pool.cells[1:], 1):
        yield Measure(f"random-model-{len(pool.members)}-all-leaked", cell.attack, 0, pool.accuracy(number))


def clean_rows(row: str, pool: Predictions) -> Iterator[Measure]:
    """Each member's clean accuracy, over its draws of noise."""
    draws = pool.predicted(0)
    for member in np.unique(pool.members):
        yield Measure(row, CLEAN, int(member), _accuracy(draws[pool.members == member], pool))


def sub_ensemble_rows(
    single: Predictions, held: Sequence[Predictions], drawn: Mapping[str, Predictions]
) -> Iterator[Measure]:
    """Measure the sub-ensembles of §5.

    `held` are the leaked ones, and `drawn` the random ones by their noise, from "0" up.
    """
    for scores in held:
        for cell, column, r in _attacked(scores):
            success, distortion = _strength(scores, cell, slice(None), minimal=True)
            yield Measure("static-ensemble", CLEAN, r, _accuracy(majority(scores.predicted(0)), scores))
            yield Measure("static-ensemble", column, r, _accuracy(majority(scores.predicted(cell)), scores))
            yield Measure("ensemble-success", column, r, success)
            yield Measure("ensemble-distortion", column, r, distortion)
    for level, scores in drawn.items():
        row = "random-ensemble" if level == "0" else f"random-std-{level}"
        for cell, column, r in [(0, CLEAN, 0), *_attacked(scores)]:
            yield Measure(row, column, r, scores.accuracy(cell))
            if level == "0":
                yield Measure("random-single", column, r, _accuracy(scores.predicted(cell), scores))
    for cell, column, r in _attacked(single):
        success, distortion = _strength(single, cell, slice(r, r + 1), minimal=True)
        yield Measure("single-success", column, r, success)
        yield Measure("single-distortion", column, r, distortion)


def summarise(measures: Iterable[Measure]) -> pd.DataFrame:
    """`row`, `column`, `mean`, the sample `deviation` and the number of `repeats`, in order of first mention.

    Where several attacks meet one row in one repeat, the strongest counts.
    """
    frame = pd.DataFrame(measures, columns=list(Measure._fields))
    strongest = frame.groupby(["row", "column", "repeat"], sort=False)["value"].min()
    by_cell = strongest.groupby(level=["row", "column"], sort=False)
    return by_cell.agg(mean="mean", deviation="std", repeats="count").reset_index()
