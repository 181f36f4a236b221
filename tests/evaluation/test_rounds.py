"""The complex game's rounds, on planted scores: the best response, the new mix, and the round kept."""

import json

import pytest

from pubdef.inputs.models.card import RECORD, read_card
from pubdef.study.defenses import PubDef
from pubdef.study.requests import TrainingRequest
from pubdef_core import load_attack
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.threats import Linf
from tests.report.planted import cell, plant, white_box
from tests.toys import attack_store, trained
from workflow_scripts.choose import choose
from workflow_scripts.respond import RESPONSE, find_swap, respond
from workflow_scripts.retrain import retrain

NAMES = ("pgd", "pgd-reversed")
ATTACKS = {name: AttackSpec.model_validate(name).resolved(Linf(24 / 255), 1) for name in NAMES}


@pytest.fixture(scope="module")
def check(toy, tmp_path_factory):
    return attack_store(tmp_path_factory.mktemp("check") / "a.zarr", toy / "a", toy / "validation.zarr")


@pytest.fixture(scope="module")
def start(toy, check, tmp_path_factory):
    """PubDef against a/pgd, with the epochs and the rate that tuning might have chosen."""
    folder = tmp_path_factory.mktemp("start")
    store = attack_store(folder / "a.zarr", toy / "a", toy / "train.zarr", split="train")
    stored_attacks = [StoredAttack(source="a", attack="pgd", weight=3, store=store, check=check)]
    recipe = {"method": "pubdef", "epochs": 8, "learning_rate": 0.005, "batch_size": 256, "validate_every": 8}
    return trained(toy, folder / "model", recipe, stored_attacks=stored_attacks)


@pytest.fixture
def answer(toy, check, tmp_path):
    def answer(model, accuracies, *, name="response", swap=False, first=True):
        cells = [(cell(*key.split("/"), store=str(check)), value) for key, value in accuracies.items()]
        scores = plant(tmp_path / f"{name}.zarr", 90, [*cells, (white_box(), 0)], against=[("a", "pgd")])
        respond(
            tmp_path / f"{name}.partial",
            model=model,
            predictions=scores.path,
            swap=swap,
            recipe=PubDef(method="pubdef"),
            models={source: toy / source for source in "ab"},
            attacks=ATTACKS,
            template=Request(attack=ATTACKS["pgd"], source="", split="train", seed=0, precision="float32"),
            first=first,
        )
        folder = (tmp_path / f"{name}.partial").rename(tmp_path / name)
        response = json.loads((folder / RESPONSE).read_bytes())
        return response["reason"], response["course"] and TrainingRequest(**response["course"])

    return answer


def mix(config):
    return {f"{stream.source}/{stream.attack}": stream.weight for stream in config.stored_attacks}


def test_the_best_response_joins_the_mix_and_training_goes_on(start, answer, tmp_path):
    reason, config = answer(start, {"a/pgd": 80, "b/pgd": 60, "b/pgd-reversed": 40})
    assert reason == "pgd-reversed from b left 40.0%, and joins the mix."
    assert mix(config) == {"a/pgd": 3, "b/pgd-reversed": 1}
    store = load_attack(config.stored_attacks[1].store)
    assert (store.attributes["source"], store.attributes["split"], len(store)) == ("b", "train", 256)
    assert (config.init, config.recipe.epochs, config.recipe.rate) == ([start], 2, 0.001)

    (model := tmp_path / "round-1").mkdir()
    retrain(model, model=start, response=tmp_path / "response")
    assert read_card(model)["provenance"]["against"] == [["a", "pgd"], ["b", "pgd-reversed"]]

    _, second = answer(model, {"a/pgd": 50, "b/pgd-reversed": 70}, name="second", first=False)
    assert mix(second) == pytest.approx({"a/pgd": 3 + 4 / 3, "b/pgd-reversed": 1})
    assert second.init == [model] and second.recipe == config.recipe and second.name != config.name


def test_a_swap_trains_afresh_against_the_new_source(start, answer):
    _, config = answer(start, {"a/pgd": 80, "b/pgd": 60}, swap=True)
    assert mix(config) == {"b/pgd": 3} and (config.init, config.recipe.epochs) == ([], 8)


def test_with_nothing_to_answer_the_model_is_kept(start, answer, tmp_path):
    reason, config = answer(start, {"a/pgd": 80, "b/pgd": 76}, swap=True)
    retrain(tmp_path / "same", model=start, response=tmp_path / "response")
    assert config is None and "over 5 points" in reason and read_card(tmp_path / "same") == read_card(start)


def test_a_source_is_swapped_only_within_its_group(tmp_path):
    cells = [(cell("a"), 80), (cell("b"), 70), (cell("c"), 60), (cell("d", group="linf"), 10)]
    assert find_swap(plant(tmp_path, 90, cells, against=[("a", "pgd")]), 5) == ("a", "c", pytest.approx(20))


def test_the_best_round_is_kept_and_the_earliest_wins_a_tie(tmp_path):
    candidates, notes = [], []
    for number, (clean, worst) in enumerate([(90, 40), (85, 75), (85, 75), (70, 80)]):
        (model := tmp_path / f"round-{number}").mkdir()
        (model / "weights").write_text(str(number))
        (model / RESPONSE).write_text(json.dumps({"reason": f"reason {number}"}))
        scores = plant(model.with_suffix(".zarr"), clean, [(cell("a"), 95), (cell("b"), worst)])
        candidates.append((f"round {number}", model, scores.path))
        notes.append(model)
    choose(tmp_path / "kept", candidates=candidates, notes=notes[1:])
    (stage,) = json.loads((tmp_path / "kept" / RECORD).read_bytes())
    assert stage["chosen"] == "round 1" and (tmp_path / "kept" / "weights").read_text() == "1"
    assert [row["worst"] for row in stage["candidates"]] == pytest.approx([40, 75, 75, 80])
    assert [row.get("reason") for row in stage["candidates"]] == [None, "reason 1", "reason 2", "reason 3"]
