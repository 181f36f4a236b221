"""What comes back from a store of perturbations."""

import json
import shutil

import numpy as np
import pytest

from pubdef.study.requests import Cell
from pubdef_core import PubDefError, load_attack, load_model
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.evaluation.predictions import Predictions
from tests.toys import attack_store
from workflow_scripts.score import score


@pytest.fixture
def store(toy, tmp_path):
    return attack_store(tmp_path / "attack.zarr", toy / "a", toy / "validation.zarr", steps=1)


@pytest.mark.parametrize(("epsilon", "most"), [(8 / 255, 8), (0.03, 7)])
def test_a_stored_ramp_of_all_grey_levels_stays_within_the_budget(toy, tmp_path, epsilon, most):
    ramp, rows, clean = np.arange(256, dtype=np.uint8).reshape(4, 1, 8, 8), np.arange(4), tmp_path / "ramp"
    task = ImageStore(toy / "validation.zarr").task
    write_images(clean, [ramp], labels=rows, index=rows, shape=task.shape, task=task, attributes={})
    attacked = load_attack(attack_store(tmp_path / "noise.zarr", toy / "a", clean, "noise", epsilon=epsilon))
    moved, inner = attacked[:].astype(int) - ramp, (ramp >= most) & (ramp <= 255 - most)
    assert abs(moved).max() == most and set(moved[inner]) == {-most, most}


def test_no_budget_gives_the_same_pixels_and_the_clean_accuracy(toy, tmp_path):
    images = toy / "validation.zarr"
    path = attack_store(tmp_path / "attack.zarr", toy / "a", images, epsilon=0)
    cells = [Cell(source="a", attack="pgd", store=path)]
    score(tmp_path / "scores", model=toy / "b", images=images, cells=cells, seed=0, kept=tmp_path / "kept")
    scores = Predictions(tmp_path / "scores")
    assert np.array_equal(load_attack(path)[:], ImageStore(images).read(0))
    assert scores.accuracy(1) == scores.accuracy(0) > 50


def test_a_deleted_chunk_is_an_error_and_never_zeros(store):
    opened = load_attack(store)
    opened.delta.file(*next(iter(opened.delta.indices()))).unlink()
    for read in (lambda: opened[0], lambda: load_attack(store)):
        with pytest.raises(PubDefError, match=r"attack\.zarr is damaged.*missing"):
            read()


def test_a_newer_format_is_refused(toy, store, tmp_path):
    model = shutil.copytree(toy / "a", tmp_path / "model")
    for file, load in ((store / "zarr.json", load_attack), (model / "model.json", load_model)):
        content = json.loads(file.read_bytes())
        content.get("attributes", content)["format_version"] = 99
        file.write_text(json.dumps(content))
        with pytest.raises(PubDefError, match="Upgrade PubDef"):
            load(file.parent)


def test_a_folder_of_another_kind_is_not_called_damaged(tmp_path):
    with pytest.raises(PubDefError, match="is not a store") as refusal:
        load_attack(tmp_path)
    assert "delete" not in str(refusal.value)
