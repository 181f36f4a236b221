"""When a job takes an earlier output, and when it computes."""

import os
from contextlib import chdir
from pathlib import Path

import pytest

from pubdef.artifacts import remove, whole_under
from pubdef.plan.job import Job
from pubdef.run import reuse
from pubdef.run.results_folder import KEPT, release_kept
from pubdef.run.workflow import Run

MODEL = Path("models/normal-a")
OTHER = Path("models/linf-a")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A run leaves variables behind."""
    monkeypatch.setattr("os.environ", dict(os.environ))


def computes(results, output=MODEL, *, epochs=1, forced=False):
    """Run a job, and say whether it had to compute."""
    calls = []

    def compute(folder):
        calls.append(folder)
        (folder / "weights").write_text(str(epochs))

    results.mkdir(exist_ok=True)
    with chdir(results):
        reuse.build(Job("train", {}, {"epochs": epochs}), output, compute, forced=forced)
    assert (results / output / "weights").read_text() == str(epochs)
    return bool(calls)


@pytest.fixture
def run(tmp_path):
    """A run that has yet to start, over two finished outputs."""
    run = Run({"study": "smoke", "results": str(tmp_path)}, imported=False)
    assert computes(run.results, MODEL) and computes(run.results, OTHER)
    return run


def kept(run):
    return [folder.relative_to(run.results / KEPT) for folder in whole_under(run.results / KEPT)]


def make_way(run, output):
    """Do what Snakemake does before a job."""
    run.keep(output)
    remove(run.results / output)


def test_only_the_output_of_a_job_that_runs_is_linked(run):
    run.keep(OTHER)  # As in a dry run.
    run.start([], on_cluster=False)
    assert kept(run) == []
    make_way(run, MODEL)
    assert kept(run) == [MODEL]
    assert not computes(run.results)
    assert kept(run) == []


@pytest.mark.parametrize("change", [{"epochs": 2}, {"forced": True}])
def test_a_changed_or_forced_job_computes(run, change):
    run.start([], on_cluster=False)
    make_way(run, MODEL)
    assert computes(run.results, **change)


def test_an_expired_output_is_not_taken_back_even_from_a_killed_run(run):
    run.start([], on_cluster=False)
    make_way(run, MODEL)
    run.lock.__exit__(None, None, None)

    run.expired = {MODEL, OTHER}
    run.start([], on_cluster=False)
    make_way(run, OTHER)
    assert computes(run.results, MODEL) and computes(run.results, OTHER)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_what_a_failed_job_lost_comes_back_unless_it_is_damaged(run, is_damaged):
    run.start([], on_cluster=False)
    make_way(run, MODEL)
    if is_damaged:
        (run.results / KEPT / MODEL / "weights").write_text("damaged")
    release_kept(run.results)
    assert computes(run.results) == is_damaged


def test_a_neighbours_output_is_taken_only_if_it_fits_and_is_intact(tmp_path):
    assert computes(tmp_path / "first")
    assert not computes(tmp_path / "second")
    assert computes(tmp_path / "longer", epochs=2)
    (tmp_path / "first" / MODEL / "weights").write_text("damaged")
    assert computes(tmp_path / "third")
