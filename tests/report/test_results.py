"""The jobs that write the tables, the games and the page."""

import base64
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pubdef_core.artifacts import write_json
from pubdef_core.data.chunks import Chunked, seal
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.evaluation.queries import RECORD, block_file
from pubdef_core.plan.results import TABLES
from pubdef_core.report.console import closing_words
from pubdef_core.report.games import play, write_game
from pubdef_core.report.page import write_page
from pubdef_core.report.tabulate import tabulate
from pubdef_core.study.data import Task
from pubdef_core.study.facts import Facts, facts_of
from pubdef_core.study.schema import Study
from tests.report.planted import N, cell, plant, white_box

HOSTILE = '<script>"x"</script>'


def grey_images(folder):
    """Every pixel is 100, and the one attack adds 7."""
    task = Task(classes=["cat", HOSTILE], shape=(3, 2, 2))
    images, labels = np.full((N, *task.shape), 100, np.uint8), np.zeros(N, np.int64)
    path, attack = folder / "test.zarr", folder / "attack.zarr"
    write_images(
        path, [images], labels=labels, index=np.arange(N), shape=task.shape, task=task, attributes={}
    )
    sizes = {"copy": 1, "sample": N, "channel": 3, "y": 2, "x": 2}
    Chunked.create(attack, "delta", np.int8, sizes, {}).write(np.full((1, *images.shape), 7, np.int8))
    seal(attack, "perturbations", {"images_digest": ImageStore(path).attributes["digest"], "cropped": False})
    return path, attack


def report(folder, stores, facts, **further):
    predictions = {name: scores.path for name, scores in stores.items()}
    write_json(folder / "checks/models/a/accuracy.json", {"accuracy": 88.0})
    shared = {"facts": facts, "predictions": predictions, "checks": [folder / "checks/models/a"], **further}
    tabulate(folder / "tables", **shared)
    write_game(folder / "tables/game", predictions=predictions, transfer_only=True)
    games = dict.fromkeys(("game", "simple_game"), folder / "tables/game.json")
    models = {name: folder / "models" / name for name in stores}
    write_page(folder / "report.html", **shared, models=models, games=games, images=folder / "test.zarr")
    return (folder / "report.html").read_text(encoding="utf-8")


def words(page):
    return " ".join(re.sub(r"<[^>]*>", "", page.partition("</style>")[2]).split())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    _, attack = grey_images(folder)
    cells = [cell(store=str(attack)), cell(HOSTILE, "decoy"), white_box()]
    figures = {"pubdef": (90, 100, 0, 0), "robust": (80, 60, 75, 50), "trs": (85, 30, 40, 0)}
    stores = {
        name: plant(
            folder / name, clean, list(zip(cells, rest, strict=True)), [("a", "pgd")] * (name == "pubdef")
        )
        for name, (clean, *rest) in figures.items()
    }
    standing = {"clean": 90, "worst": 50, "score": 70, "worst_source": "a", "worst_attack": "pgd"}
    rows = [
        {"candidate": "swap 0", **standing},
        {"candidate": "swap 1", "reason": "b hurts more.", **standing},
    ]
    write_json(folder / "models/pubdef/selection.json", [{"chosen": "swap 1", "candidates": rows}])
    facts = Facts(
        title=HOSTILE,
        paper="cifar10",
        epsilon=0.03,
        methods={"pubdef": "pubdef", "robust": "adversarial", "trs": "trs"},
        paper_methods=1,
        decoys=["decoy"],
        stand_ins=["a"],
        origins={"pubdef": "trs"},
    )
    report(folder, stores, facts)
    return folder, stores, facts


def test_the_page_tells_the_truth(finished):
    text = words((finished[0] / "report.html").read_text(encoding="utf-8"))
    for sentence in (
        "Against attacks from public models, robust holds up best. It gets 60.0% of the images right",
        "60.0 under the paper's attacks alone (1 of its 11 were run)",
        "Next comes trs at 30.0%. Against an attacker who has the weights, robust keeps 50.0%.",
        "more than 7 grey levels of 255",
        "stand in for public models.",
        "Label leaking",
        "kept swap 1",
        "b hurts more.",
        "The paper's value is 73.0%",
    ):
        assert sentence in text


def test_the_page_is_escaped_and_needs_nothing_else(finished):
    page = (finished[0] / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and '"x"' not in page and "&lt;script&gt;" in page
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(a.startswith("data:image/png") or f'id="{a[1:]}"' in page for a in addresses)
    first = [base64.b64decode(a.partition(",")[2]) for a in addresses if a.startswith("data:")][:3]
    assert [Image.open(io.BytesIO(png)).getpixel((0, 0))[0] for png in first] == [100, 255, 107]


def test_the_papers_tables(finished):
    def read(name):
        return pd.read_csv(finished[0] / f"tables/{name}.csv")

    assert {file.stem for file in (finished[0] / "tables").iterdir()} == {*TABLES, "game", "verdict"}
    assert read("table-1")["worst_gain"].tolist() == [0, -30, -60]
    assert read("table-11")[["defense", "worst", "published_worst"]].to_numpy().tolist() == [
        ["robust", 60, 68.8],
        ["trs", 30, 30.1],
        ["pubdef", 0, 88.6],
    ]
    assert read("seen")["published_worst"].tolist() == [90.3, 88.6]
    assert read("before-after").iloc[0].tolist() == ["trs", "pubdef", 85, 90, 5, 30, 0, -30]
    assert read("sources").iloc[0].tolist() == ["a", "normal", 88, 0, "pgd"]


def test_a_rerun_writes_the_same_bytes(finished):
    files = [finished[0] / "report.html", *(finished[0] / "tables").iterdir()]
    before = [file.read_bytes() for file in files]
    report(*finished)
    assert [file.read_bytes() for file in files] == before


def test_the_closing_words(finished):
    lines = closing_words(finished[0]).splitlines()
    assert lines[5].split() == ["robust", "80.0", "60.0", "60.0", "50.0", "pgd", "from", "a"]
    assert lines[-1] == f"Report: {finished[0].resolve() / 'report.html'}"


def test_a_study_with_no_transfer_cell(tmp_path):
    grey_images(tmp_path)
    stores = {"d": plant(tmp_path / "d", 90, [(cell(threat="white-box"), 0)])}
    page = report(tmp_path, stores, Facts(epsilon=8 / 255, methods={"d": "pretrained"}))
    assert "There is no verdict" in page and not re.search(r"\bnan\b", page)
    assert json.loads((tmp_path / "tables/game.json").read_bytes())["value"] is None
    assert "no transfer attack" in closing_words(tmp_path)


def test_query_attacks_join_the_grid_and_not_the_headline(tmp_path):
    grey_images(tmp_path)
    record = {"defense": "d", "method": "square", "budget": 100, "noise": 0, "blocks": 1}
    write_json(tmp_path / "query" / RECORD, record)
    np.savez(block_file(tmp_path / "query", 0), clean=[1] * 4, correct=[1, 0, 0, 0], queries=[9] * 4)
    stores, facts = (
        {"d": plant(tmp_path / "d", 90, [(cell(), 70)])},
        Facts(epsilon=0.1, methods={"d": "pubdef"}),
    )
    text = words(report(tmp_path, stores, facts, queries=[tmp_path / "query"]))
    assert "d gets 70.0%" in text and "square-100" in text
    grid = pd.read_csv(tmp_path / "tables/grid.csv")
    assert grid[["threat", "accuracy", "n"]].to_numpy().tolist() == [["transfer", 70, N], ["query", 25, 4]]


def test_the_game_has_the_cells_that_are_transfer_attacks_on_everyone(tmp_path):
    first = [(cell(), 90), (cell("b"), 30), (cell("c", threat="white-box"), 0), (white_box(), 0)]
    second = [(cell(), 50), (cell("b"), 70), (cell("c"), 60), (white_box(), 0)]
    game = play(
        {"x": plant(tmp_path / "x", 95, first), "y": plant(tmp_path / "y", 95, second)}, transfer_only=True
    )
    assert game["value"] == pytest.approx(60)
    assert game["defender"] == pytest.approx({"x": 0.25, "y": 0.75})
    assert game["attacker"] == pytest.approx({"a/pgd": 0.5, "b/pgd": 0.5})
    assert game["left_out"] == ["c/pgd"]


def test_what_a_study_tells_the_report():
    mine = {"timm": "resnet18"}
    study = Study(
        data={"name": "cifar10"},
        sources={"same": mine, "local": {"train": True}},
        attacks=[
            "pgd",
            "mpgd-mixed",
            "pgd-target-random",
            "cw",
            {"name": "big", "method": "pgd", "epsilon": 0.5},
        ],
        defenses={
            "deployed": {"method": "pretrained", "model": mine | {"accuracy": 90}},
            "by-model": {"method": "pubdef", "init": mine},
            "by-source": {"method": "pubdef", "init": "same"},
            "by-name": {"method": "pubdef", "init": "by-model"},
            "unrelated": {"method": "pubdef", "init": "local"},
        },
        game=["same", "local"],
    )
    facts = facts_of(study)
    assert facts.origins == {"by-model": "deployed", "by-source": "deployed", "by-name": "by-model"}
    assert (facts.decoys, facts.unbounded, facts.stand_ins) == (["mpgd-mixed"], ["cw", "big"], ["local"])


def test_reporting_needs_no_torch():
    code = "import sys, pubdef_core.report.page; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
