"""One real run of `paper`, and what each of its folders must then hold."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from pubdef.inputs.models.card import read_card
from pubdef.plan.papers.sitawarin import TARGETS
from pubdef_core.evaluation.predictions import Predictions
from tests import warm

ROOT = Path(__file__).parents[2]


def snakemake(*arguments):
    command = [warm.python(), "-m", "snakemake", "--cores", "1", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("paper"), Path(__file__).with_name("study.yaml")
    run = snakemake("paper", "--config", f"study={study}", f"results={folder}", "device=cpu")
    assert run.returncode == 0, run.stderr[-4000:]
    return folder / "study"


def table(results, target, name="table"):
    return pd.read_csv(results / "paper" / target / f"{name}.csv", index_col=0)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_writes_its_tables_and_figures(results, target):
    folder = results / "paper" / target
    tables = list(folder.glob("table*.csv"))
    assert tables
    for file in tables:
        numbers = pd.read_csv(file).select_dtypes("number")
        # A row that was trained once has no margin.
        ours = numbers.drop(columns=numbers.filter(regex="^published_|_margin$").columns)
        assert not ours.empty and ours.notna().all(axis=None), file.name
        assert file.with_suffix(".md").exists() and file.with_suffix(".tex").exists()
    pictures = list(folder.glob("figure*.png"))
    assert bool(pictures) == target.startswith("figure")
    assert all(file.read_bytes().startswith(b"\x89PNG") for file in pictures)


def test_auto_swaps_in_the_source_that_does_harm(results):
    swapped = table(results, "table_8", "selection").set_index("candidate").loc["swap 1"]
    assert swapped["reason"].startswith("normal-b does")
    assert "than normal-a" in swapped["reason"]
    against = read_card(results / "parts/defenses/pubdef-auto/swap-1")["provenance"]["against"]
    assert against == [["normal-b", "pgd"], ["linf-a", "pgd"]]


def test_each_variant_was_trained_against_what_its_row_says(results):
    for target in ("table_8", "figure_4", "figure_6", "figure_7", "figure_8", "figure_10"):
        for row in table(results, target, "models").itertuples():
            trained = {source for source, _ in read_card(results / row.model)["provenance"]["against"]}
            assert trained == set(row.against.split(", "))


def test_the_published_figures_stand_beside_ours(results):
    scores, row = (
        Predictions(results / "predictions/test/pubdef.zarr"),
        table(results, "table_1").loc["pubdef"],
    )
    assert row["clean"] == pytest.approx(scores.accuracy(0))
    assert row["worst"] == pytest.approx(scores.accuracy(scores.worst_cell()))
    assert (row["published_clean"], row["published_worst"]) == (96.1, 88.6)
    assert list(table(results, "table_3")["published_clean"]) == [96.1, 88.9]


def test_ensemble_attacks_count_as_transfer_and_white_box_ones_bite(results):
    assert set(table(results, "ensemble_attacks", "cells")["threat"]) == {"transfer"}
    assert json.loads((results / "ensembles/ensemble-1/model.json").read_bytes())["members"] == 2
    white_box = table(results, "white_box")
    assert (white_box["white_box"] < white_box["clean"]).all()


def test_a_target_that_the_study_cannot_make_says_why(tmp_path):
    study = tmp_path / "plain.yaml"
    study.write_text(
        "data: {name: fashion-mnist-demo}\nsources: {a: {train: {}}}\ndefenses: {plain: {method: standard}}"
    )
    run = snakemake("table_9", "--dry-run", "--config", f"study={study}", f"results={tmp_path}")
    assert run.returncode
    assert "table_9: it needs a PubDef defense" in run.stderr
    assert "Traceback" not in run.stderr
