"""SIGKILL at random points inside real work changes no byte of the results."""

import os
import random
import subprocess
import time
from itertools import count
from pathlib import Path

import pytest

from pubdef.artifacts import STAMP
from tests.workflow import launch

pytestmark = pytest.mark.slow

STUDY = """
data: {name: fashion-mnist-demo, public_size: 1500, train_size: 2000, validation_size: 200, test_size: 1000}
epsilon: 26/255
steps: 10
attacks: [mpgd]
white_box: false
shard_size: 4.0e+7
sources:
  a: {architecture: mlp, train: {epochs: 14, batch_size: 32, optimizer: adam}}
training: {architecture: convnet-3, epochs: 16, batch_size: 64, optimizer: adam, cutmix: true}
training_attacks: {steps: 10, copies: 3}
defenses:
  pubdef: {method: pubdef}
"""


def work_files(folder):
    """The chunks and checkpoints of unfinished artifacts, and the scored cells, each with its time."""
    found = set()
    for parent, folders, files in os.walk(folder):
        if STAMP in files and not parent.endswith(".partial"):
            folders.clear()
            continue
        folders[:] = set(folders) - {".snakemake", "logs", "benchmarks", "locks", "kept"}
        counted = any(part in parent for part in ("/delta/c", "/images/c", "/.pubdef/predictions"))
        for name in files:
            if (counted and not name.endswith(".partial")) or name == "checkpoint.pt":
                try:
                    found.add((Path(parent, name), Path(parent, name).stat().st_mtime_ns))
                except FileNotFoundError:
                    continue
    return found


def run_with_kills(study, results, *, whole_group):
    """Kill each run soon after it has written one to three more pieces, until one gets to the end."""
    rng, started, places = random.Random(0), [], []
    try:
        for attempt in count():
            assert attempt < 150, "The runs make no progress."
            before, new, pieces = work_files(results), set(), rng.randint(1, 3)
            with (log := study.with_name(f"{results.name}-{attempt}.log")).open("w") as file:
                run = launch.start_run(study, results, "--cores", 1, stdout=file, stderr=subprocess.STDOUT)
            started.append(run)
            while run.poll() is None and len(new) < pieces:
                time.sleep(0.03)
                new |= work_files(results) - before
            if run.returncode is not None:
                assert run.returncode == 0, log.read_text()
                return places
            time.sleep(rng.uniform(0, 0.05))
            if whole_group:
                launch.kill_group(started.pop())
            else:
                run.kill()
                run.wait()
            places.append(str(max(new, key=lambda piece: piece[1])[0].relative_to(results)))
    finally:
        for run in started:
            launch.kill_group(run)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    study = tmp_path_factory.mktemp("kills") / "study.yaml"
    study.write_text(STUDY)
    launch.run(study, study.parent / "unbroken")
    return study, launch.contents(study.parent / "unbroken")


@pytest.mark.parametrize(("victim", "at_least"), [("group", 20), ("snakemake", 3)])
def test_killed_runs_end_as_an_unbroken_one_does(unbroken, victim, at_least):
    study, expected = unbroken
    places = run_with_kills(study, study.parent / victim, whole_group=victim == "group")
    print(f"{len(places)} kills, {len(expected)} files compared. Killed after:", *places, sep="\n  ")
    assert launch.contents(study.parent / victim) == expected
    assert len(places) >= at_least
