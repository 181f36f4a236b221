"""Mistakes in setting a model up that would otherwise give a plausible wrong figure."""

import numpy as np
import pytest
import torch

from pubdef.inputs.models.folder import load_target
from pubdef.jobs.setup_check import uselessness
from pubdef_core import PubDefError, load_attack, load_model
from pubdef_core.models.settings import Policy
from tests import odd_models
from tests.toys import attack_store, checked, fetched, scores_of, store_of, trained
from workflow_scripts.assemble import assemble

FOUR = "tests.odd_models:four_classes"


def test_a_target_answers_with_all_its_outputs_unless_it_is_narrowed(tmp_path):
    pixels, labels = odd_models.data(80, classes=4)
    # Half of the images belong to classes that the data does not name.
    images = store_of(tmp_path / "test.zarr", pixels, labels % 2, ["b", "a"])
    keys = {"factory": FOUR, "classes": ["b", "a", "c", "d"]}
    whole, narrow = fetched(tmp_path / "whole", images, **keys), tmp_path / "narrow"
    logits = odd_models.four_classes()(torch.from_numpy(pixels) / 255)
    scores = scores_of(whole, images)
    assert scores.predicted(0)[0].tolist() == logits.argmax(1).clamp(max=2).tolist()
    assert scores.accuracy(0) == pytest.approx(50, abs=3) and not scores.attributes["warnings"]

    scores = scores_of(fetched(narrow, images, **keys, narrow=True), images)
    assert scores.predicted(0)[0].tolist() == logits[:, :2].argmax(1).tolist()
    assert "data's classes alone" in scores.attributes["warnings"][0]

    assemble(tmp_path / "pool", models=[whole], policy=Policy(rule="random"))
    tuned = trained(
        tmp_path, tmp_path / "t", {"method": "standard"}, images=images, validation=images, init=[whole]
    )
    models = load_model(whole), load_target(tuned), load_target(tmp_path / "pool")
    assert [model(torch.rand(2, 3, 8, 8)).shape[1] for model in models] == [2, 2, 3]
    own = attack_store(tmp_path / "own.zarr", whole, images, white_box=True)
    assert (odd_models.four_classes()(torch.from_numpy(load_attack(own)[:]) / 255).argmax(1) > 1).any()


def test_a_model_in_timms_class_order_stops_and_that_order_is_named(tmp_path):
    pixels, outputs = odd_models.data(40, classes=4)
    timms = ["a", "b", "size2", "size10"]
    images = store_of(tmp_path / "test.zarr", pixels, np.array([0, 1, 3, 2])[outputs], sorted(timms))
    with pytest.raises(PubDefError, match=r"""(?s)timm's order.*classes: \["a", "b", "size2", "size10"\]"""):
        checked(fetched(tmp_path / "unnamed", images, factory=FOUR), images)
    assert checked(fetched(tmp_path / "named", images, factory=FOUR, classes=timms), images)["accuracy"] > 95


def test_missing_statistics_are_named(tmp_path):
    images, factory = store_of(tmp_path / "test.zarr", *odd_models.data(80), ["a", "b"]), "unnormalised"
    keys = {"factory": f"tests.odd_models:{factory}"}
    with pytest.raises(PubDefError, match=r"(?s)and 100.0% with.*set mean: \[0."):
        checked(fetched(tmp_path / "bare", images, **keys), images)
    assert "warnings" not in checked(fetched(tmp_path / "m", images, **keys, mean=[0.5], std=["1/2"]), images)


def test_chance_is_the_commonest_classs_share(tmp_path):
    labels = np.repeat(range(4), [45, 25, 20, 10])
    pixels = odd_models.data(400, classes=4)[0][::4]
    images = store_of(tmp_path / "test.zarr", pixels, labels, list("abcd"))
    record = checked(fetched(tmp_path / "model", images, factory=FOUR), images)
    assert "useless" in record["warnings"][-1] and "always answering 'a' gets 45%" in record["warnings"][-1]
    assert uselessness(labels, labels, "abcd") is None
