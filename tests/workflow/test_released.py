"""Results that the released commit wrote, under today's code."""

import subprocess
import sys
import tarfile
from io import BytesIO

import pandas as pd
import pytest

from pubdef_core import load_attack, load_model
from pubdef_core.artifacts import STAMP
from tests.workflow import launch
from tests.workflow.project import SOURCE, STUDY, Project

RELEASED = "b5eeb9c"
KEYS = {
    "white_box": True,
    "shard_size": 5000,
    "sources": STUDY["sources"] | {"trained": {"train": STUDY["training"], "accuracy": 0}},
    "defenses": {
        "pubdef": {"method": "pubdef", "against": [SOURCE], "rounds": 1, "validation_sources": [SOURCE]},
        "pool": {"method": "pool", "size": 2},
    },
}
DEFAULTS = """
from pubdef_core.study import attacks, data, defenses, models, requests
from pubdef_core.models.card import Policy

kinds = [attacks.AttackSpec, data.DataSpec, models.ModelSpec, Policy, *defenses.METHODS.values()]
kinds += [requests.Request, requests.Cell, requests.Stream]
kinds += [getattr(requests, "Course", None) or requests.TrainingRun]
for kind in kinds:
    for key, field in kind.model_fields.items():
        if not field.is_required():
            name = kind.__name__.replace("Course", "TrainingRun")
            print(name, key, field.get_default(call_default_factory=True))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=launch.WORKFLOW, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


def computed(results):
    """Each file of the models and the attacks, as one that was kept or one that was written anew."""
    files = (
        file for top in ("models", "defenses", "parts", "attacks") for file in (results / top).rglob("*")
    )
    kept = (file for file in files if file.is_file() and file.name not in (STAMP, ".snakemake_timestamp"))
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in kept}


def test_they_open_and_nothing_is_trained_or_attacked_again(released, tmp_path):
    project = Project.create(tmp_path / "project")
    project.change(**KEYS)
    project.run(install=released)
    before = computed(project.results)
    tables = {file.name: pd.read_csv(file) for file in project.results.glob("tables/*.csv")}
    assert load_attack(project.results / f"attacks/test/{SOURCE}/pgd.zarr")[:].shape == (30, 1, 8, 8)
    assert len(load_model(project.results / "defenses/pool").members) == 2

    assert "epoch" not in project.run()
    assert before.items() <= computed(project.results).items()
    for name, then in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(project.results / "tables" / name)[then.columns], then)
    assert "Nothing to be done" in project.run()


def test_the_defaults_are_those_that_its_stamps_leave_out(released):
    """To change one, have `released_settings` leave out the old value. A new key's default is None."""
    command = [sys.executable, "-c", DEFAULTS]
    then, now = (
        set(subprocess.check_output(command, cwd=code, text=True).splitlines())
        for code in (released, launch.WORKFLOW)
    )
    assert then - now == {"Adversarial norm linf"}  # The plan leaves the study's own norm out.
    assert {
        line for line in now - then if line.split()[0] in str(then) and not line.endswith("None")
    } == set()
