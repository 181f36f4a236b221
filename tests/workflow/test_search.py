"""The ladder in the graph: what a dry run lists, what a stop leaves, and what a second model reuses."""

import json
import time

import numpy as np
import pytest
from junitparser import JUnitXml
from safetensors.numpy import save_file

from tests.workflow import launch
from tests.workflow.project import MODEL, PATTERNS, Project

SLOW = """
import pathlib, time

def wait(model, images, labels, epsilon):
    here = pathlib.Path(__file__).parent
    (here / "waiting").touch()
    while (here / "hold").exists():
        time.sleep(0.1)
    return images
"""


def weights(project, name, seed, noise):
    moved = PATTERNS + np.random.default_rng(seed).normal(0, noise, PATTERNS.shape)
    save_file({"1.weight": (moved.reshape(3, -1) / 25).astype(np.float32)}, project.folder / name)
    return MODEL | {"weights": name, "accuracy": 0}


def staged(folder, epsilon, attacks=("mpgd",)):
    """A study of a model of the user's own, with its ancestor and one source in a later stage."""
    project = Project.create(folder)
    target = {"method": "pretrained", "model": weights(project, "own.safetensors", 1, 5), "ancestor": "near"}
    sources = {"near": MODEL, "far": weights(project, "far.safetensors", 2, 20) | {"stage": 2}}
    keys = {"search": "race", "escalate": True, "epsilon": epsilon, "attacks": list(attacks)}
    project.change(**keys, sources=sources, defenses={"own": target})
    return project


def verdict(project):
    return json.loads((project.results / "tables/verdict.json").read_bytes())


def test_a_broken_model_ends_the_search_and_a_second_one_reuses_it(tmp_path):
    project = staged(tmp_path / "project", "60/255")
    listed = project.pending()
    assert {"attacks/test/far/mpgd.zarr", "attacks/escalated/far+near/smooth-relu@4.zarr"} <= listed

    made = launch.made(project.run())
    assert {name for name in made if name.startswith("attacks")} == {"attacks/test/near/mpgd.zarr"}
    assert not (project.results / "models/far").exists()
    assert verdict(project)["defenses"]["own"]["worst"] == 0 and verdict(project)["provisional"] is False
    assert not project.pending()

    weights(project, "own.safetensors", 3, 5)
    made = launch.made(project.run("--config", "fail_below=50", status=3))
    assert "predictions/test/own.zarr" in made and not any(name.startswith("attacks") for name in made)
    assert verdict(project)["passed"] is False and verdict(project)["provisional"] is False


def test_a_stop_leaves_a_provisional_verdict_that_passes_no_gate(tmp_path):
    slow = {"function": "slow.py:wait", "stage": 2, "sources": ["far"]}
    project = staged(tmp_path / "project", "20/255", ["mpgd", slow])
    (project.folder / "slow.py").write_text(SLOW)
    (project.folder / "hold").touch()
    gate = ["--cores", "1", "--fail-below", "15"]

    run = launch.start_run(project.study, project.results.parent, *gate, cold=True)
    while not (project.folder / "waiting").exists() and run.poll() is None:
        time.sleep(0.1)
    run.terminate()  # As Ctrl-C does. A shell has its background jobs ignore SIGINT.
    output = launch.finish(run, status=130)
    assert "Provisional accuracy (%)" in output and "Failed" not in output
    assert output.splitlines()[-1].startswith("pubdef run ")
    so_far = verdict(project)
    assert (
        so_far["provisional"] and so_far["passed"] is False and so_far["defenses"]["own"]["worst_ci_low"] > 15
    )
    assert JUnitXml.fromfile(str(project.results / "tables/junit.xml")).failures
    assert "Provisional: the search has not ended" in (project.results / "report.html").read_text()

    assert "Stopped at the time limit" in project.run(*gate, "--time-limit", "0.05", status=3)

    (project.folder / "hold").unlink()
    made = launch.made(project.run(*gate))
    assert "attacks/test/near/mpgd.zarr" not in made and any("escalated" in name for name in made)
    final = verdict(project)
    assert final.keys() == so_far.keys() and final["passed"] and not final["provisional"]
    assert final["defenses"]["own"]["worst"] <= so_far["defenses"]["own"]["worst"]
    assert "Provisional" not in (project.results / "report.html").read_text()


@pytest.mark.parametrize("name", ["report.html", "paper/.env"])
def test_a_folder_that_we_did_not_make_is_left_alone(tmp_path, name):
    project = Project.create(tmp_path / "project")
    (project.results / name).parent.mkdir(parents=True)
    (project.results / name).write_text("mine")
    assert "holds files that PubDef did not make" in project.run(status=2)
    assert [file.read_text() for file in project.results.rglob("*") if file.is_file()] == ["mine"]
