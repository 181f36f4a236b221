"""The jobs that write the tables, the games and the page."""

import base64
import html
import io
import json
import re
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from junitparser import JUnitXml
from PIL import Image

from pubdef.plan.results import TABLES
from pubdef.report.console import closing_words
from pubdef.report.queries import RECORD, block_file
from pubdef.study.facts import Facts, facts_of
from pubdef.study.schema import Study
from pubdef_core import __version__
from pubdef_core.data.chunks import Chunked, seal
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.data.task import Task
from pubdef_core.files import write_json
from tests.report.planted import N, cell, plant, white_box
from workflow_scripts.tabulate import tabulate
from workflow_scripts.write_game import play, write_game
from workflow_scripts.write_page import write_page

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
    models = {name: folder / "models" / name for name in stores}
    for name, model in models.items():
        origin = {"hub": "file", "name": f"/home/{name}.onnx", "weights": None, "sha256": "abc123"}
        write_json(model / "model.json", {"format_version": 1, "weights_sha256": "", "provenance": origin})
    shared = {
        "facts": facts,
        "predictions": predictions,
        "accuracies": [folder / "checks/models/a"],
        **further,
    }
    shared |= {"models": models, "images": folder / "test.zarr"}
    tabulate(folder / "tables/summary.csv", **shared)
    write_game(folder / "tables/game.json", predictions=predictions, transfer_only=True)
    games = dict.fromkeys(("game", "simple_game"), folder / "tables/game.json")
    write_page(folder / "report.html", **shared, games=games)
    return (folder / "report.html").read_text(encoding="utf-8")


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("</style>")[2])).split())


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
        data_name=HOSTILE,
        show_images=True,
        paper="cifar10",
        epsilon=0.03,
        methods={"pubdef": "pubdef", "robust": "adversarial", "trs": "trs"},
        paper_methods=1,
        decoys=["decoy"],
        substitutes=["a"],
        origins={"pubdef": "trs"},
    )
    report(folder, stores, facts)
    return folder, stores, facts


def test_the_page_tells_the_truth(finished):
    text = words((finished[0] / "report.html").read_text(encoding="utf-8"))
    for sentence in (
        "Against attacks from public models, robust holds up best. It gets 60.0% of the images right",
        "60.0 under 1 of the paper's 11 attacks alone",
        "This run differs from the one behind them: It runs 1 of the paper's 11 attacks.",
        "The attacks, by success and by cost",
        "Next comes trs at 30.0%. Against an attacker who has the weights, robust keeps 50.0%.",
        "more than 7 grey levels of 255",
        "as substitutes for public models.",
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

    written = {file.stem for file in (finished[0] / "tables").glob("*.csv")}
    assert written >= set(TABLES) and "pools" not in written and all(len(read(name)) for name in written)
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


def audited(folder, figures, **facts):
    """`figures` are each model's right answers, clean and attacked."""
    grey_images(folder)
    stores = {
        name: plant(folder / name, clean, [(cell(), worst), (cell(attack="noise"), clean)])
        for name, (clean, worst) in figures.items()
    }
    own = {"methods": dict.fromkeys(figures, "pretrained"), "own": list(figures), "decoys": ["pgd"]}
    known = Facts(epsilon=8 / 255, data_name="signs", ancestors=dict.fromkeys(figures), **own | facts)
    return words(report(folder, stores, known)), json.loads((folder / "tables/verdict.json").read_bytes())


@pytest.mark.parametrize(("threshold", "passed"), [(None, None), (30, True), (50, False)])
def test_the_page_and_the_records_agree_on_the_gate(tmp_path, threshold, passed):
    text, verdict = audited(tmp_path, {"deployed": (90, 42.5)}, fail_below=threshold)
    opening = text.partition("Against attacks")[0]
    assert {None: "None was set", True: "Passes the gate of 30%", False: "Fails the gate of 50%"}[
        passed
    ] in opening
    for part in (
        "deployed.onnx",
        "abc123",
        "signs: 200 test images",
        "8/255",
        str(date.today()),
        __version__,
    ):
        assert part in opening
    (suite,) = JUnitXml.fromfile(str(tmp_path / "tables/junit.xml"))
    assert (suite.tests, suite.failures, suite.skipped) == (6, passed is False, passed is None)
    assert [case.is_passed for case in suite] == [passed is True, *[True] * 5]
    images = pd.read_csv(tmp_path / "tables/images.csv")
    right = [100 * (images[f"{side}_answer"] == images["label"]).mean() for side in ("clean", "attacked")]
    assert right == [90, 42.5] == [verdict["defenses"]["deployed"][key] for key in ("clean", "worst")]
    assert "(115)" in text and "Wrong under attack: 115 images" in text
    assert "| deployed | 90.0 | 42.5 |" in (tmp_path / "tables/model-card.md").read_text()


def test_a_comparison_leads_with_what_changed_and_lists_what_was_lost(tmp_path):
    figures = {"deployed": (80, 2), "previous": (90, 3)}
    text, verdict = audited(tmp_path, figures, pairs=[("deployed", "previous")])
    assert verdict["summary"][0].startswith(
        "Against previous, deployed has clearly changed: its clean accuracy fell by 10.0 points"
    )
    assert "worst case" not in verdict["summary"][0] and "--sweep 2/255 4/255" in verdict["summary"][2]
    assert verdict["changes"][0]["clean"]["newly_failing"] == list(map(str, range(160, 180)))
    assert "Wrong with no attack, where previous is right: 20 images" in text


def test_no_model_is_advised_beside_a_failed_gate(tmp_path):
    figures, origins = {"deployed": (90, 5), "hardened": (89, 70)}, {"hardened": "deployed"}
    for judged, advised in ((None, False), ("hardened", True)):
        _, verdict = audited(tmp_path / str(judged), figures, origins=origins, fail_below=50, judged=judged)
        assert verdict["passed"] is advised and ("deploy hardened" in verdict["advice"]) is advised


def test_the_page_describes_only_the_attackers_that_were_run(finished, tmp_path):
    study = words((finished[0] / "report.html").read_text(encoding="utf-8"))
    assert "White box:" in study and "A twin:" not in study and "A dash means" not in study
    assert "A swap replaces" in study and "A round adds" not in study
    audit, _ = audited(tmp_path, {"deployed": (90, 40)})
    assert "A few tries:" in audit and "White box:" not in audit and "twin" not in audit
    with_twin, _ = audited(
        tmp_path / "twin", {"deployed": (90, 40)}, twins=["deployed"], twin_sources={"deployed": "a"}
    )
    assert "A twin:" in with_twin and "counts this attacker under public models too" in with_twin


def test_a_sweep_says_where_each_model_breaks(tmp_path):
    grey_images(tmp_path)
    curves = {"old": (80, 60, 1), "new": (30, 5, 0)}
    stores = {n: [plant(tmp_path / f"{n}{a}", 90, [(cell(), a)]) for a in row] for n, row in curves.items()}
    sweep = [
        (n, levels / 255, s.path) for n, row in stores.items() for levels, s in zip((2, 4), row, strict=False)
    ]
    facts = Facts(epsilon=8 / 255, methods=dict.fromkeys(curves, "pretrained"), own=list(curves))
    text = words(report(tmp_path, {name: row[-1] for name, row in stores.items()}, facts, sweep=sweep))
    assert "old breaks at 8/255, and new breaks at 2/255 or below." in text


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
    assert (facts.decoys, facts.unbounded, facts.substitutes) == (["mpgd-mixed"], ["cw", "big"], ["local"])


def test_a_users_model_on_a_hub_is_known_to_be_public():
    on_hub = {"method": "pretrained", "model": {"timm": "resnet18"}, "ancestor": "same"}
    private = {"method": "pretrained", "model": {"factory": "nets:build"}, "ancestor": "same"}
    defenses = {"on-hub": on_hub, "private": private}
    facts = facts_of(
        Study(data={"name": "cifar10"}, sources={"same": {"timm": "resnet18"}}, defenses=defenses)
    )
    assert (facts.own, facts.own_on_hub, facts.published) == (["on-hub", "private"], ["on-hub"], [])


def test_reporting_needs_no_torch():
    code = "import sys, workflow_scripts.write_page; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
