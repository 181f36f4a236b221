import tracemalloc

import numpy as np
import pytest

from pubdef.report.papers.subspace import cosine_by_group, explained_variance
from pubdef_core.data.chunks import Chunked, seal
from pubdef_core.data.stores import AttackStore, ImageStore, write_images
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError

SHAPE, COUNT, BLOCK, PIXELS = (2, 3, 5), 503, 500, 30


@pytest.fixture
def store(tmp_path):
    """Turns (sample, pixel) perturbations into a store over grey images that fill more than one block."""
    grey, task = np.full((COUNT, *SHAPE), 128, np.uint8), Task(classes=["a", "b"], shape=SHAPE)
    rows = {"labels": np.zeros(COUNT, int), "index": np.arange(COUNT)}
    write_images(
        tmp_path / "test.zarr", np.split(grey, [BLOCK]), **rows, shape=SHAPE, task=task, attributes={}
    )
    clean = ImageStore(tmp_path / "test.zarr")

    def make(delta, cropped=False):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        delta = delta.reshape(1, -1, *SHAPE)
        sizes = dict(zip(("copy", "sample", "channel", "y", "x"), delta.shape, strict=True))
        Chunked.create(path, "delta", np.int8, sizes, {"copy": 1, "sample": BLOCK}).array[:] = delta
        origin = {"images": "../test.zarr", "images_digest": clean.attributes["digest"], "cropped": cropped}
        seal(path, "perturbations", origin)
        return AttackStore(path, clean)

    return make


def along(*coefficients):
    return np.tile(np.pad(coefficients, (0, PIXELS - len(coefficients))), (COUNT, 1))


def test_planted_angles(store):
    deltas = [along(100, 100), along(3, 0, 3), along(0, 0, 0, 8), along(0, 0, 0, -2), along(5)]
    table = cosine_by_group([store(delta) for delta in deltas], ["linf", "linf", "l2", "l2", "alone"])
    assert list(table.index) == list(table.columns) == ["linf", "l2", "alone"]
    np.testing.assert_allclose(table, [[0.5, 0, 0.5**0.5], [0, -1, 0], [0.5**0.5, 0, np.nan]], atol=1e-6)


def test_cosines_agree_with_every_pair_taken_in_turn(store):
    random = np.random.default_rng(0)
    deltas = random.integers(-4, 9, (5, COUNT, PIXELS)) * (random.random((5, COUNT, 1)) > 0.3)
    groups = np.array(list("ababa"))
    table = cosine_by_group([store(deltas[0, :502]), *map(store, deltas[1:])], list(groups))
    for g, h in ("aa", "ab", "ba", "bb"):
        means = []
        for image in deltas.swapaxes(0, 1)[:502]:
            units = {i: delta / np.linalg.norm(delta) for i, delta in enumerate(image) if delta.any()}
            pairs = [(i, j) for i in units for j in units if i != j and (groups[i], groups[j]) == (g, h)]
            if pairs:
                means.append(np.mean([units[i] @ units[j] for i, j in pairs]))
        assert table.loc[g, h] == pytest.approx(np.mean(means), abs=1e-6)


def test_planted_subspaces(store):
    plane = [along(4, 0, 7), along(-4, 0, 7), along(0, 2, 7), along(0, -2, 7)]
    line = [along(0, 0, 7, k) for k in (-1, 0, 1)]
    for delta in plane:
        delta[1] = 0
    stores = [store(delta) for delta in (*plane, *line)]
    table = explained_variance(stores, ["plane"] * 4 + ["line"] * 3, [502, 1])
    curves = table.groupby(["sample", "group"])["explained"].apply(list)
    assert curves[502, "plane"] == pytest.approx([0.8, 1, 1])
    assert curves[502, "line"] == curves[1, "all"] == pytest.approx([1, 1])
    assert curves[502, "all"] == pytest.approx([32 / 42, 40 / 42, 1, 1, 1, 1])
    assert (1, "plane") not in curves
    assert list(table["components"][:5]) == [1, 2, 3, 1, 2]


def test_memory_does_not_hold_a_block_per_store(store):
    stores, peaks = [store(along(1, 2)), store(along(2, 1))], []
    for repeats in (1, 20):
        tracemalloc.start()
        cosine_by_group(stores * repeats, ["a", "b"] * repeats)
        explained_variance(stores * repeats, ["a", "b"] * repeats, [0])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 20 * BLOCK * PIXELS


def test_refusals(store):
    plain = store(along(1))
    with pytest.raises(PubDefError, match="a group for each"):
        cosine_by_group([plain], [])
    with pytest.raises(PubDefError, match="crops"):
        cosine_by_group([plain, store(along(1), cropped=True)], ["a", "a"])
    with pytest.raises(PubDefError, match="no sample 503"):
        explained_variance([plain], ["a"], [COUNT])
