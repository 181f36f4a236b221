"""One's own attack, defense, images and threat model, and the twin and the race, run as a user does."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pubdef.inputs.models.card import read_card
from pubdef.locations import WORKFLOW
from pubdef_core import load_attack
from pubdef_core.data.stores import ImageStore
from tests.manual import commands
from tests.workflow import launch
from tests.workflow.project import MODEL, PATTERNS, SOURCE, STUDY, Project

IDEAS = """
import torch

def shove(model, images, labels, epsilon, far=1):
    return images + far * epsilon

def broken(model, images, labels, epsilon):
    return images * torch.nan
"""
CLIENT = """
from pathlib import Path
import numpy as np

def predict(images):
    with Path(__file__).with_name("asked").open("a") as log:
        print(len(images), file=log)
    return (images.reshape(len(images), -1) - 128.0) @ np.load(Path(__file__).with_name("served.npy")).T
"""
STANDARD = {"plain": {"method": "standard"}}


@pytest.fixture
def fresh(tmp_path):
    return Project.create(tmp_path / "project")


def table(project, name):
    return pd.read_csv(project.results / f"tables/{name}.csv")


@pytest.mark.parametrize(
    ("kind", "column", "name"), [("attack", "attack", "noisy-margin"), ("defense", "defense", "mine")]
)
def test_the_examples_run_from_outside_the_checkout(tmp_path, kind, column, name):
    shutil.copytree(WORKFLOW / "examples", tmp_path / "examples")
    (typed,) = (words for words in commands("extend.md") if kind in words[1])
    launch.finish(launch.start("pubdef.cli", *typed, cwd=tmp_path))
    grid = pd.read_csv(tmp_path / f"results/my-{kind}/tables/grid.csv")
    rows = grid[(grid[column] == name) & (grid.threat == "transfer")]
    assert len(rows) >= 3 and rows.accuracy.between(20, 80).all() and not rows.clipped.any()


def test_the_comparison_ends_with_the_ranking_and_the_paired_test(tmp_path):
    shutil.copytree(WORKFLOW / "examples", tmp_path / "examples")
    (typed,) = (words for words in commands("extend.md") if "comparison" in words[1])
    launch.finish(launch.start("pubdef.cli", *typed, cwd=tmp_path))
    results = tmp_path / "results/my-comparison"
    attacks = pd.read_csv(results / "tables/attacks.csv").query("defense == 'mine'").set_index("attack")
    assert attacks.backward_passes.to_dict() == {"mpgd": 2, "mpgd-decoy-runner-up": 2, "noisy-margin": 20}
    assert attacks.success.is_monotonic_decreasing and attacks.cost_rank["noisy-margin"] == 3
    differences = pd.read_csv(results / "tables/differences.csv")
    assert differences.accuracy.tolist() == ["clean", "worst"] and differences.p_value.between(0, 1).all()
    assert read_card(results / "defenses/mine")["blueprint"]["options"]["name"] == "nets.py:SmoothNet"


def test_an_own_attack_is_held_to_the_budget_trained_against_and_rerun_when_edited(fresh):
    (file := fresh.folder / "ideas.py").write_text(IDEAS)
    own = {"name": "mine", "function": "ideas.py:shove", "options": {"far": 3}}
    fresh.change(
        attacks=["pgd", own], defenses=STANDARD | {"pubdef": {"method": "pubdef", "attacks": ["mine"]}}
    )
    assert "100% of its images. They were held to it." in " ".join(fresh.run().split())
    store = load_attack(fresh.results / f"attacks/test/{SOURCE}/mine.zarr")
    assert np.abs(store.delta.read_all()).max() == 8

    file.write_text(IDEAS.replace("images + far", "images - far"))
    pending = fresh.pending()
    assert {f"attacks/{split}/{SOURCE}/mine.zarr" for split in ("test", "train")} | {
        "defenses/pubdef"
    } <= pending
    assert not {f"attacks/test/{SOURCE}/pgd.zarr", "defenses/plain"} & pending
    fresh.change(attacks=[{"function": "ideas.py:broken"}], defenses=STANDARD)
    assert "'broken' must return floats in [0, 1], not NaN" in fresh.run(status=1)


def test_imported_images_count_only_within_the_budget(fresh):
    images = np.load(fresh.folder / "images.npz")["x_test"].astype(int)
    np.save(fresh.folder / "near.npy", (images + 8).clip(0, 255) / 255)
    (fresh.folder / "far").mkdir()
    for number, image in enumerate((images - 9).clip(0, 255).astype(np.uint8)):
        Image.fromarray(image).save(fresh.folder / f"far/{number:03}.PNG")
    fresh.change(imported={"near": "near.npy", "far": "far"}, defenses=STANDARD)
    fresh.run()
    rows = table(fresh, "grid").set_index("source").loc[["near", "far"]]
    assert rows.threat.tolist() == ["transfer", "unbounded"]
    assert (255 * rows.distance).round(6).tolist() == [8, 9]
    np.save(fresh.folder / "near.npy", images / 255)
    assert "attacks/imported/near.zarr" in fresh.pending()


def test_an_l2_study_with_a_sweep_that_retrains_nothing(fresh):
    defenses = {name: {"method": name, "attack_steps": 1} for name in ("adversarial", "pubdef-at")}
    keys = {
        "norm": "l2",
        "epsilon": 0.5,
        "defenses": defenses,
        "attacks": ["pgd", "mpgd-target-random"],
        "white_box": True,
    }
    fresh.change(**keys)
    fresh.run()
    for split in ("test", "train"):
        delta = load_attack(fresh.results / f"attacks/{split}/{SOURCE}/pgd.zarr").delta.read_all()
        lengths = np.linalg.norm(delta.reshape(-1, 64) / 255, axis=1)
        assert lengths.mean() > 0.45 and lengths.max() <= 0.5
    assert table(fresh, "grid").set_index("attack").target_hit.notna().groupby("attack").all().to_dict() == {
        "mpgd-target-random": True,
        "pgd": False,
        "white-box-pgd": False,
    }

    fresh.change(**keys, sweep=[0, 4])
    assert "epoch" not in fresh.run()
    curve, summary = table(fresh, "epsilon").set_index(["defense", "epsilon"]).worst, table(fresh, "summary")
    for row in summary.itertuples():
        assert (
            curve[row.defense, 0] == row.clean >= curve[row.defense, 0.5] == row.worst > curve[row.defense, 4]
        )
    assert "in ℓ2" in (page := (fresh.results / "report.html").read_text()) and "At other budgets" in page


def test_a_twin_takes_the_chosen_values_and_the_public_images(fresh):
    tuned = {"method": "pubdef", "tune": {"learning_rate": [1e-9, 0.01]}}
    data = STUDY["data"] | {"public_size": 18}
    fresh.change(data=data, defenses=STANDARD | {"tuned": tuned}, twins=["tuned"], epsilon="24/255")
    fresh.run()
    twin, original = (read_card(fresh.results / top / "tuned") for top in ("twins/defenses", "defenses"))
    config = twin["provenance"]["course"]
    assert config["recipe"] == original["provenance"]["course"]["recipe"]
    assert config["recipe"]["learning_rate"] == 0.01 and twin["identities"] != original["identities"]
    assert (config["images"], config["streams"][0]["store"]) == (
        "data/public.zarr",
        f"attacks/public/{SOURCE}/pgd.zarr",
    )
    grid, summary = table(fresh, "grid"), table(fresh, "summary").set_index("defense")
    assert set(grid.defense[grid.threat == "twin"]) == {"tuned"} and np.isnan(summary.twin_worst["plain"])
    assert summary.twin_worst["tuned"] == grid.accuracy[grid.defense == "tuned"].min()


def test_a_race_stops_hopeless_cells_and_a_full_search_reuses_the_rest(fresh):
    labels = np.repeat(np.arange(3), 200)
    images = 128 + PATTERNS[labels] + np.random.default_rng(2).normal(0, 60, (600, 8, 8))
    np.savez(fresh.folder / "images.npz", x_test=images.clip(0, 255).astype(np.uint8), y_test=labels)
    target = {"method": "pretrained", "model": MODEL | {"weights": "target.safetensors"}}
    fresh.write_weights(PATTERNS * 1.1)
    (fresh.folder / "mine.safetensors").rename(fresh.folder / "target.safetensors")
    fresh.write_weights(PATTERNS)
    attacks = ["pgd-reversed", "pgd-shrunken", "pgd", "mpgd", "mpgd-reversed", "pgd-decoy-random", "noise"]
    keys = {
        "data": {"npz": "images.npz"},
        "defenses": {"target": target},
        "attacks": attacks,
        "epsilon": "24/255",
    }
    fresh.change(**keys, search="race")
    fresh.run()
    raced, found = table(fresh, "grid").set_index("attack"), table(fresh, "summary").iloc[0]
    assert raced.n["pgd-reversed"] == 50 and raced.n["noise"] == raced.n[found.worst_attack] == 600
    assert np.bincount(ImageStore(fresh.results / "data/test.zarr").labels[:50]).min() >= 16
    assert (
        len(json.loads((fresh.results / "tables/game.json").read_bytes())["attacker"])
        == (raced.n == 600).sum()
    )
    assert "Nothing to be done" in fresh.run()

    fresh.change(**keys | {"attacks": attacks[:2] + attacks[4:]}, search="race")
    fresh.run()
    assert table(fresh, "summary").worst_attack[0] in ("pgd-shrunken", "pgd-decoy-random")
    fresh.change(**keys)
    assert f"attacks/test/{SOURCE}/{found.worst_attack}.zarr" not in launch.made(fresh.run())
    assert (table(fresh, "grid").n == 600).all() and table(fresh, "summary").worst[0] == pytest.approx(
        found.worst, abs=1
    )


def test_a_function_is_asked_anew_in_every_run_and_can_only_be_a_target(fresh):
    (fresh.folder / "client.py").write_text(CLIENT)
    np.save(fresh.folder / "served.npy", PATTERNS.reshape(3, -1))
    served = {"served": {"method": "pretrained", "model": {"predict": "client.py:predict", "accuracy": 0}}}
    fresh.change(defenses=served, white_box=True)
    assert "served is sent 60 images" in launch.finish(
        launch.start("pubdef.cli", "plan", fresh.study, cwd=fresh.folder)
    )
    fresh.run()
    assert sum(map(int, (fresh.folder / "asked").read_text().split())) == 60
    assert table(fresh, "summary").clean[0] == 100 and table(fresh, "summary").white_box.isna().all()
    np.save(fresh.folder / "served.npy", -PATTERNS.reshape(3, -1))
    fresh.run()
    assert table(fresh, "summary").clean[0] == 0

    fresh.change(defenses=served | {"tuned": {"method": "standard", "init": "served"}})
    assert "defenses.tuned.init: an ONNX file or a 'predict' function gives only answers" in fresh.run(
        status=2
    )


def test_a_stand_in_that_fails_to_learn_is_dropped_with_a_warning(fresh):
    idle = {"train": STUDY["training"] | {"architecture": "convnet-3", "learning_rate": 1e-12, "epochs": 1}}
    fresh.change(sources=STUDY["sources"] | {"idle": idle}, defenses=STANDARD)
    assert "models/idle: It did not learn the task" in " ".join(fresh.run().split())
    assert set(table(fresh, "grid").source) == {SOURCE}
