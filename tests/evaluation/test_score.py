"""Scoring: which cells count as transfer, and what a model made of several is credited with."""

import numpy as np
import pytest
import torch

from pubdef.inputs.models.folder import save_single, weights_identity
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs import target as scoring
from pubdef.jobs.setup_check import complaint
from pubdef.study.requests import Cell
from pubdef_core import PubDefError, load_attack, load_model
from pubdef_core.devices import to_float
from pubdef_core.evaluation.predictions import Predictions, chance_of_correct, majority
from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.settings import Policy
from tests.toys import attack_store
from workflow_scripts.assemble import assemble
from workflow_scripts.check_model import check_model
from workflow_scripts.score import score


@pytest.fixture(scope="module")
def cells(toy):
    stores = {
        name: attack_store(toy / f"from-{name}.zarr", toy / name, toy / "validation.zarr") for name in "ab"
    }
    return [Cell(source=name, attack="pgd", store=store) for name, store in stores.items()]


def scored(toy, model, cells, root):
    score(
        root / "scores.zarr",
        model=model,
        images=toy / "validation.zarr",
        cells=cells,
        seed=0,
        kept=root / "kept",
    )
    return Predictions(root / "scores.zarr")


def pool(toy, folder, names="ab", **policy):
    assemble(folder, models=[toy / name for name in names], policy=Policy(**policy))
    return folder


def test_what_is_scored_is_the_stored_8_bit_image(toy, cells, tmp_path):
    predictions, images = scored(toy, toy / "a", cells, tmp_path), load_attack(cells[1].store)[:]
    assert images.dtype == np.uint8
    assert predictions.predicted(2)[0].tolist() == load_model(toy / "a")(to_float(images)).argmax(1).tolist()


def test_the_same_weights_under_another_name_are_white_box(toy, cells, tmp_path):
    save_single(load_model(toy / "a"), tmp_path / "renamed", {})
    predictions = scored(toy, tmp_path / "renamed", cells, tmp_path)
    assert [cell.threat for cell in predictions.cells] == ["clean", "white-box", "transfer"]
    assert predictions.accuracy(1) < predictions.accuracy(2) and predictions.worst_cell() == 2


def test_weights_keep_their_identity_under_other_key_names(toy):
    network = load_model(toy / "a").network
    assert weights_identity(torch.nn.ModuleDict({"backbone": network[::-1]})) == weights_identity(network)


@pytest.mark.parametrize(
    ("change", "threat"), [({"public": False}, "leaked"), ({"bounded": False}, "unbounded")]
)
def test_cells_outside_the_threat_model_do_not_count(toy, cells, tmp_path, change, threat):
    predictions = scored(toy, toy / "a", [cells[1].model_copy(update=change)], tmp_path)
    assert predictions.cells[1].threat == threat and predictions.worst_cell() is None


def test_a_random_member_scores_the_exact_mean_with_and_without_the_leaked_one(toy, cells, tmp_path):
    alone = [scored(toy, toy / name, cells, tmp_path).accuracy(1) for name in "ab"]
    predictions = scored(toy, pool(toy, tmp_path / "pool", rule="random"), cells, tmp_path)
    assert (predictions.cells[1].threat, predictions.cells[1].leaked) == ("leaked", [0])
    assert predictions.accuracy(1) == pytest.approx(np.mean(alone))
    assert predictions.accuracy_without_leaked(1) == pytest.approx(alone[1])


def test_scored_cells_are_not_scored_again(toy, cells, tmp_path, monkeypatch):
    scored(toy, toy / "a", cells[:1], tmp_path)
    calls, call = [], scoring.Predictor.__call__
    monkeypatch.setattr(
        scoring.Predictor, "__call__", lambda self, images: calls.append(1) or call(self, images)
    )
    assert len(scored(toy, toy / "a", cells, tmp_path).cells) == 3 and len(calls) == 1


@pytest.mark.parametrize(
    "policy",
    [
        {"rule": "vote"},
        {"rule": "mean"},
        {"rule": "random"},
        {"rule": "vote", "draw": 3},
        {"rule": "random", "weight_noise": 0.01},
    ],
)
def test_the_stored_score_is_what_the_deployed_model_gets(toy, cells, tmp_path, policy):
    folder, store = pool(toy, tmp_path / "pool", "abb", **policy), load_attack(cells[0].store)
    model, repeats = load_model(folder), 8 if Policy(**policy).is_random else 1
    model.seed(0)
    deployed = 100 * np.mean(
        [model(to_float(store[:])).argmax(1).numpy() == store.labels for _ in range(repeats)]
    )
    assert scored(toy, folder, cells, tmp_path).accuracy(1) == pytest.approx(
        deployed, abs=5 if repeats > 1 else 1e-9
    )


def test_a_deployed_pool_is_unpredictable_and_its_noise_never_accumulates(toy, tmp_path):
    model, images, answers = (
        load_model(pool(toy, tmp_path, rule="random", weight_noise=0.01)),
        torch.rand(1, 1, 8, 8).expand(4, -1, -1, -1),
        [],
    )
    for _ in range(2):
        torch.manual_seed(0)
        answers.append(model(images))
    assert len(torch.cat(answers).unique(dim=0)) == 8
    torch.testing.assert_close(
        model.members[0].state_dict(), load_model(toy / "a").state_dict(), rtol=0, atol=0
    )


def test_a_tied_vote_goes_to_the_earliest_of_the_tied():
    assert majority(np.array([[0, 5], [2, 1], [1, 1], [1, 2], [2, 3]])).tolist() == [2, 1]


def test_a_random_sub_ensemble_matches_the_binomial():
    predicted = np.repeat([[0], [0], [1]], 500, 1)
    chance = chance_of_correct(predicted, np.zeros(500), Policy(rule="vote", draw=3), 3, 0)
    assert chance.mean() == pytest.approx(20 / 27, abs=0.01)


@pytest.mark.parametrize(
    ("measured", "published", "classes", "stops"),
    [
        (91, 93, 10, False),
        (70, 93, 10, True),
        (14, None, 10, True),
        (55, None, 10, False),
        (0.3, None, 1000, True),
        (30, None, 1000, False),
        (10, 0, 10, False),
    ],
)
def test_when_a_clean_accuracy_stops_the_run(measured, published, classes, stops):
    assert bool(complaint(measured, published, 1000, classes)) is stops


def test_a_wrong_label_order_stops_the_run_and_is_named(toy, tmp_path):
    model = load_model(toy / "a")
    save_single(
        SingleModel(model.network, model.config.model_copy(update={"outputs": [1, 2, 3, 0]})),
        tmp_path / "m",
        {},
    )
    with pytest.raises(PubDefError, match=r"""(?s)another order.*classes: \["class 0", "class 1","""):
        check_model(
            tmp_path,
            model=tmp_path / "m",
            images=toy / "validation.zarr",
            published=None,
            spec=ModelSpec(timm="any"),
        )
