"""Results that earlier commits wrote, under today's code.

Each archive in `released/` holds a project's folder after `pubdef run tiny.yaml` at that commit.
That of d32dd29 was raced and escalated.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch

from pubdef.artifacts import STAMP
from pubdef.cli import main
from pubdef.inputs.models.card import CARD
from pubdef_core import load_attack, load_model
from pubdef_core.evaluation.predictions import Predictions
from tests.workflow.project import Project


def unpacked(commit, folder):
    with tarfile.open(Path(__file__).with_name("released") / f"{commit}.tar.xz") as files:
        files.extractall(folder, filter="data")
    return Project(folder)


def computed(results):
    """Each file of the models and the attacks, as one that was kept or one that was written anew."""
    files = (
        file for top in ("models", "defenses", "parts", "attacks") for file in (results / top).rglob("*")
    )
    kept = (file for file in files if file.is_file() and file.name not in (STAMP, ".snakemake_timestamp"))
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in kept}


@pytest.mark.parametrize("commit", ["b5eeb9c", "8d39407", "d32dd29"])
def test_every_store_and_model_opens_whole(commit, tmp_path):
    results = unpacked(commit, tmp_path).results
    stores = [store for store in results.rglob("*.zarr") if "shards" not in store.parts]
    assert len(stores) > 10 and not any(main(["inspect", str(store), "--no-sheet"]) for store in stores)
    models = [card.parent for card in results.rglob(CARD)]
    assert models and all(load_model(model)(torch.rand(2, 1, 8, 8)).shape == (2, 3) for model in models)

    scores = Predictions(results / "predictions/test/pubdef.zarr")
    attacked = torch.from_numpy(load_attack(results / scores.cells[1].store)[:]) / 255
    assert load_model(results / "defenses/pubdef")(attacked).argmax(1).tolist() == scores.answers(1).tolist()


def test_the_same_command_trains_no_model_again_and_remakes_no_attack(tmp_path):
    project = unpacked("8d39407", tmp_path)
    before = computed(project.results)
    tables = {file.name: pd.read_csv(file) for file in project.results.glob("tables/*.csv")}
    assert "epoch" not in project.run()
    assert computed(project.results) == before
    for name, then in ((name, then) for name, then in tables.items() if len(then)):
        pd.testing.assert_frame_equal(pd.read_csv(project.results / "tables" / name)[then.columns], then)
    assert "Nothing to be done" in project.run()


def test_a_search_of_an_earlier_release_runs_on_with_its_models(tmp_path):
    project = unpacked("d32dd29", tmp_path)
    weights = project.results / "defenses/pubdef/weights.safetensors"
    before = weights.stat().st_ino
    assert "epoch" not in project.run()
    assert weights.stat().st_ino == before and (project.results / "search/1").exists()
