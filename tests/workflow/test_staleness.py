"""Whatever can change a number reruns it, in one run."""

import json
import random
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from pubdef.cli import main
from tests.workflow import in_process, launch
from tests.workflow.project import MODEL, PATTERNS, Project
from workflow_scripts import fetch_model

OPENS_FILES = """
import json
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

HERE = Path(__file__).parent


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        # Neither is part of the state, and safetensors opens its file where Python cannot see.
        self.weight = load_file(HERE / "hidden.safetensors")["1.weight"]
        self.order = json.loads((HERE / "order.json").read_text())
        self.scale = nn.Linear(1, 1)

    def forward(self, x):
        return ((x - 0.5).flatten(1) @ self.weight.T)[:, self.order]
"""
AUDIT = {
    "epsilon": "24/255",
    "sources": {"public": MODEL},
    "defenses": {"mine": {"method": "pretrained", "model": {"factory": "opens.py:Net", "accuracy": 0}}},
}


def write_hidden(project, patterns):
    save_file({"1.weight": patterns.reshape(3, -1).astype(np.float32)}, project.folder / "hidden.safetensors")


def create(folder):
    project = Project.create(folder)
    (folder / "opens.py").write_text(OPENS_FILES)
    (folder / "order.json").write_text("[0, 1, 2]")
    write_hidden(project, PATTERNS + 0.3 * PATTERNS[:, ::-1])
    project.change(**AUDIT)
    return project


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    project = create(tmp_path_factory.mktemp("stale") / "project")
    project.run()
    return project


@pytest.fixture
def project(audited, tmp_path):
    return audited.copy(tmp_path / "project")


def figures(project):
    return pd.read_csv(project.results / "tables/summary.csv").iloc[0]


def test_a_changed_check_does_not_hide_a_changed_budget(project):
    before = figures(project)
    project.change(**AUDIT | {"sources": {"public": MODEL | {"accuracy": 77}}, "epsilon": "2/255"})
    project.run()
    assert figures(project)["worst"] == before["clean"] > before["worst"]


def test_a_model_that_was_made_as_a_target_is_scored_by_the_next_run(project):
    (project.folder / "order.json").write_text("[1, 2, 0]")
    project.run("defenses/mine")
    assert not (project.results / "tables/summary.csv").exists()
    project.run()
    assert figures(project)["clean"] == 0


def test_a_file_that_a_library_opens_for_the_factory_is_noticed(project):
    made = launch.made(project.run())  # The stored model pointed to the files of the project's first place.
    assert "defenses/mine" in made and not any(name.startswith("attacks/test") for name in made)
    assert figures(project)["clean"] == 100 and "Nothing to be done" in project.run()
    write_hidden(project, PATTERNS[[0, 2, 1]])
    project.run()
    assert figures(project)["clean"] == pytest.approx(100 / 3)


READS_ITS_ANGLE = """
import pathlib, numpy as np

def prepare(image):
    angle = int(pathlib.Path(__file__).with_name("angle.json").read_text())
    return np.asarray(image.convert("L").rotate(angle)) / 255
"""


def test_a_file_that_the_preprocessing_reads_is_noticed(tmp_path):
    project = create(tmp_path / "project")
    (project.folder / "own.py").write_text(READS_ITS_ANGLE)
    (project.folder / "angle.json").write_text("0")
    model = {"factory": "opens.py:Net", "accuracy": 0, "preprocess": "own.py:prepare"}
    defenses = {"mine": {"method": "pretrained", "model": model}}
    project.change(sources={"public": MODEL | {"accuracy": 0}}, defenses=defenses)
    project.run()
    assert figures(project)["clean"] == 100 and "Nothing to be done" in project.run()
    shutil.copytree(project.results, project.results.with_name("beside"))
    (project.folder / "angle.json").write_text("90")
    project.run()
    assert figures(project)["clean"] < 70


def test_a_forced_job_takes_nothing_from_the_kept_predictions(project):
    for entry in (project.results / ".pubdef/predictions").rglob("*.npz"):
        np.savez(entry, rows=np.zeros((1, 30), np.int32))
    project.run("-R", "score")
    assert figures(project)["clean"] == 100


def test_a_failed_run_leaves_no_old_figure_and_the_next_one_is_right(project):
    """Snakemake forgets a job that failed, and would then trust what was made from its old output."""
    old = (project.results / "tables/summary.csv").read_text()
    project.change(**AUDIT | {"attacks": [{"name": "pgd", "method": "feature", "layer": "absent"}]})
    project.run(status=1)
    assert not (project.results / "report.html").exists() and not list(project.results.glob("tables/*"))
    assert (project.results / "outdated/tables/summary.csv").read_text() == old
    project.change(
        **AUDIT | {"attacks": [{"name": "pgd", "method": "pgd", "step_size": "1/255", "steps": 1}]}
    )
    project.run()
    assert (project.results / "tables/summary.csv").read_text() != old


def test_another_study_of_the_same_name_is_refused(project):
    before, other = launch.contents(project.results), create(project.folder / "b")
    output = launch.run(other.study, project.results.parent, status=2)
    assert f"holds the results of {project.study}" in output and launch.contents(project.results) == before


def test_after_any_edits_and_targets_the_tables_are_those_of_a_run_from_nothing(tmp_path, monkeypatch):
    in_process.install(monkeypatch)  # For the runs from nothing, where Snakemake has nothing to decide.
    rng, project = random.Random(0), create(tmp_path / "project")
    keys = AUDIT | {"defenses": AUDIT["defenses"] | {"hard": {"method": "pubdef"}}}
    choices = {
        "epsilon": ["16/255", "24/255", "32/255"],
        "steps": [1, 2, 3],
        "seed": [0, 1, 2],
        "attacks": [["pgd"], ["pgd", "mpgd"], ["pgd-reversed"]],
        "sources": [{"public": MODEL | {"accuracy": value}} for value in (70, 80, 90)],
        "data": [{"npz": "images.npz", "validation_size": 12, "test_size": size} for size in (21, 30)],
    }
    noise = np.random.default_rng(0)
    others = [
        lambda: project.write_weights(PATTERNS + noise.normal(0, 15, PATTERNS.shape)),
        lambda: write_hidden(project, PATTERNS + noise.normal(0, 30, PATTERNS.shape)),
        lambda: (project.folder / "order.json").write_text(json.dumps(rng.sample(range(3), 3))),
        lambda: shutil.rmtree(project.results / ".snakemake", ignore_errors=True),
        lambda: shutil.rmtree(project.results / "attacks", ignore_errors=True),
    ]
    targets = [
        "models/public",
        "defenses/mine",
        "defenses/hard",
        "attacks/test/public/pgd.zarr",
        "tables/game.csv",
    ]
    project.change(**keys)
    project.run()
    for turn in range(4):
        for last in (False, True):
            key = rng.choice(sorted(choices))
            keys[key] = rng.choice([value for value in choices[key] if value != keys.get(key)])
            project.change(**keys)
            rng.choice(others)()
            project.run(*([] if last else [rng.choice(targets)]))
        fresh = tmp_path / f"fresh-{turn}"
        assert main(["run", str(project.study), "--results", str(fresh), "--cores", "1"]) == 0
        assert launch.contents(project.results / "tables") == launch.contents(fresh / "tiny/tables"), keys


def test_a_profile_that_goes_by_times_alone_does_not_hide_a_changed_budget(project):
    (profile := project.folder.parent / "profile").mkdir()
    (profile / "config.yaml").write_text("rerun-triggers: mtime")
    before = figures(project)
    project.change(**AUDIT | {"epsilon": "2/255"})
    project.run("--profile", str(profile))
    assert figures(project)["worst"] == before["clean"] > before["worst"]


def test_new_weights_behind_an_address_are_scored_and_its_password_is_not_stored(project, tmp_path):
    class Files(SimpleHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] and self.path.endswith("?token=t0ps3cret")
            super().do_GET() if known else self.send_error(403)

    (served := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Files, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:t0ps3cret@127.0.0.1:{server.server_port}/w.safetensors?token=t0ps3cret"
        model = {"method": "pretrained", "model": MODEL | {"weights": url, "accuracy": 0}}
        project.change(**AUDIT | {"defenses": {"mine": model}})
        for order, clean in (([0, 1, 2], 100), ([0, 2, 1], 100 / 3)):
            weight = PATTERNS[order].reshape(3, -1).astype(np.float32)
            save_file({"1.weight": weight}, served / "w.safetensors")
            output = project.run(variables={"PUBDEF_CACHE": str(project.results / "cache")})
            assert figures(project)["clean"] == pytest.approx(clean) and "t0ps3cret" not in output
        server.shutdown()
    assert not any(b"t0ps3cret" in file.read_bytes() for file in project.results.rglob("*") if file.is_file())


def test_a_study_takes_its_neighbours_store_unless_that_is_damaged(project):
    store, chunk = "attacks/test/public/pgd.zarr", "delta/c/0/0/0/0/0"

    def made(name):
        launch.run(shutil.copy(project.study, project.folder / f"{name}.yaml"), project.results.parent, store)
        return project.results.parent / name / store / chunk

    whole = (first := made("first")).read_bytes()
    assert made("second").samefile(first)
    first.write_bytes(b"damaged")
    assert made("third").read_bytes() == whole


def test_other_members_remake_an_ensemble_whatever_the_triggers(project):
    for members in ("abc", "ab"):
        sources = dict.fromkeys("abc", MODEL) | {"all": {"ensemble": list(members)}}
        project.change(**AUDIT | {"sources": sources})
        project.run("models/all", "--rerun-triggers", "mtime")
        assert len(list(project.results.glob("models/all/members/*"))) == len(members)


def test_watching_for_files_leaves_one_audit_hook_however_often_it_is_done(tmp_path, monkeypatch):
    """Each hook slows its process for good, and `audit()` runs in its caller's."""
    with fetch_model._files_read():
        pass
    monkeypatch.setattr(sys, "addaudithook", lambda hook: pytest.fail("a second hook"))
    first, second = tmp_path / "first", tmp_path / "second"
    first.touch()
    second.touch()
    with fetch_model._files_read() as files:
        first.read_bytes()
    second.read_bytes()
    assert files == {first}
