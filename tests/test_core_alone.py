"""The core works without the rest of PubDef, as in a notebook."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pubdef_core import PubDefError, load_attack
from pubdef_core.attacks.storing import store_attack
from pubdef_core.data.stores import store_images
from pubdef_core.threats import Linf, ThreatModel
from tests.toys import small_network

EXAMPLE = Path(__file__).parents[1] / "examples/core/defend.py"
CLASSES = list("abcde")
IMAGES = np.random.default_rng(0).integers(256, size=(503, 3, 8, 8), dtype=np.uint8)  # Two blocks.
LABELS = np.arange(len(IMAGES)) % 5


def test_the_example_attacks_trains_and_solves_a_game_with_the_core_alone(tmp_path):
    code = (
        "import json, runpy, sys\n"
        f"runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')\n"
        "print(json.dumps(list(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    _, *rows, verdict, modules = run.stdout.splitlines()

    packages = {module.split(".")[0] for module in json.loads(modules)}
    assert {name for name in packages if name.startswith(("pubdef", "snakemake", "workflow"))} == {
        "pubdef_core"
    }
    undefended, defended = np.array([row.split()[1:4] for row in rows], float)
    assert undefended[0] > 90 and defended[0] > 90
    assert undefended[1] < 50 and defended[1] > 80
    assert defended.min() > undefended.min() + 20
    value = float(verdict.split("%")[0].split()[-1])
    assert defended.min() - 0.1 <= value <= np.maximum(undefended, defended).min() + 0.1


def test_a_store_holds_the_arrays_that_it_was_given_last(tmp_path):
    store_images(tmp_path / "images.zarr", IMAGES[::-1], LABELS, CLASSES)
    store = store_images(str(tmp_path / "images.zarr"), torch.from_numpy(IMAGES), list(LABELS), CLASSES)
    assert np.array_equal(np.concatenate([store.read(block) for block in store.blocks]), IMAGES)
    assert np.array_equal(store.labels, LABELS) and store.task.classes == CLASSES


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES / 255, LABELS, "uint8"),
        (IMAGES[:, 0], LABELS, "N, C, H, W"),
        (IMAGES[:0], LABELS[:0], "N, C, H, W"),
        (IMAGES, LABELS[1:], "503 integers"),
        (IMAGES, LABELS + 1, "0..4"),
        (IMAGES, LABELS - 1, "0..4"),
        (IMAGES, LABELS / 1, "integers"),
    ],
)
def test_bad_arrays_are_refused_before_anything_is_written(tmp_path, images, labels, message):
    with pytest.raises(PubDefError, match=message):
        store_images(tmp_path / "images.zarr", images, labels, CLASSES)
    assert not list(tmp_path.iterdir())


def test_a_stored_attack_fools_its_source_and_replaces_the_one_before(tmp_path):
    network = small_network()
    with torch.no_grad():
        labels = network(torch.from_numpy(IMAGES) / 255).argmax(1)
    clean = store_images(tmp_path / "images.zarr", IMAGES, labels, CLASSES)
    store_attack(tmp_path / "attack.zarr", network, clean, "noise", ThreatModel(0.1))
    store_attack(tmp_path / "attack.zarr", network, clean, "pgd", Linf(32 / 255), steps=3)

    stored = load_attack(tmp_path / "attack.zarr")
    assert stored.attributes["attack"]["steps"] == 3
    assert np.abs(stored[:].astype(int) - IMAGES).max(axis=(1, 2, 3)).tolist() == [32] * len(IMAGES)
    assert (network(torch.from_numpy(stored[:]) / 255).argmax(1) == labels).float().mean() < 0.5


def test_neither_function_deletes_anything_but_a_store_of_its_own_kind(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    with pytest.raises(PubDefError, match="not a store"):
        store_images(tmp_path / "mine", IMAGES, LABELS, CLASSES)
    assert (tmp_path / "mine/notes.txt").read_text() == "mine"

    clean = store_images(tmp_path / "images.zarr", IMAGES, LABELS, CLASSES)
    with pytest.raises(PubDefError, match="holds images"):
        store_attack(clean.path, small_network(), clean, "pgd", Linf(8 / 255))
    assert np.array_equal(clean.read(0), IMAGES[:500])


@pytest.mark.parametrize(
    ("method", "epsilon", "message"),
    [("pgd", 8, "8/255"), ("pdg", 0.1, "unknown"), ("pgd-reversed", 0.1, "blend")],
)
def test_a_bad_attack_is_refused(tmp_path, method, epsilon, message):
    clean = store_images(tmp_path / "images.zarr", IMAGES[:4], LABELS[:4], CLASSES)
    with pytest.raises(PubDefError, match=message):
        store_attack(tmp_path / "attack.zarr", small_network(), clean, method, Linf(epsilon))
