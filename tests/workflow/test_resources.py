"""What jobs ask of a cluster. Nothing is submitted."""

import os
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from pubdef.run import workers
from pubdef.run.workflow import Run
from tests.workflow import launch

WITH_ONNX = """
extends: smoke
device: cuda
defenses: {mine: {method: pretrained, model: {file: mine.onnx}}}
queries: {defenses: [mine, pubdef]}
"""


def run_of(study, folder):
    return Run({"study": str(study), "results": str(folder)}, imported=True, dry=True)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A run leaves variables behind."""
    monkeypatch.setattr("os.environ", dict(os.environ))


@pytest.mark.parametrize(
    ("options", "with_gpu", "without"),
    [
        (["--config", "gpu_partition=fast"], "fast", None),
        (["--config", "gpu_partition=fast", "cpu_partition=7"], "fast", "7"),
        (["--default-resources", "slurm_partition=one"], "one", "one"),
    ],
    ids=["gpu", "both", "one-for-all"],
)
def test_a_job_goes_to_the_partition_of_its_kind(tmp_path, options, with_gpu, without):
    output = launch.run("smoke", tmp_path, "-np", *options)
    lines = re.findall(r"resources: (.*\bgpu=.*)", output)
    jobs = [dict(re.findall(r"(\w+)=([^,]+)", line)) for line in lines]
    assert {(job["gpu"], job.get("slurm_partition")) for job in jobs} == {("1", with_gpu), ("0", without)}


def test_an_onnx_models_jobs_neither_ask_for_a_gpu_nor_take_one(tmp_path, monkeypatch):
    (tmp_path / "study.yaml").write_text(WITH_ONNX)
    run = run_of(tmp_path / "study.yaml", tmp_path / "results")
    monkeypatch.setattr(workers, "run", Mock())

    def placed(output, job):
        inputs = [run.prefix / path for path in job.reads]
        settings = run.settings_file(output, job)
        run.run_job(f"workflow_scripts/{job.script}.py", inputs, settings, [], run.prefix / "log", 1)
        worker = workers.run.call_args.args[0]
        return job.script, run.resources.asked(job.cost, 1)["gpu"], worker.device

    def jobs_of(model):
        jobs = run.plan.made_by("check_model", "score", "query").items()
        return {placed(output, job) for output, job in jobs if job["model"] == Path(model)}

    assert jobs_of("defenses/mine") == {("check_model", 0, "cpu"), ("score", 0, "cpu"), ("query", 0, "cpu")}
    assert jobs_of("defenses/pubdef") == {("score", 1, "cuda"), ("query", 1, "cuda")}


@pytest.fixture
def imagenet(tmp_path):
    return run_of("imagenet", tmp_path)


def test_imagenets_joins_have_the_time_to_read_their_shards_twice(imagenet):
    """At 50 MB a second, and with no GPU."""
    jobs = imagenet.plan.jobs
    joins = [job for job in imagenet.plan.made_by("generate_attack").values() if job.inputs.get("shards")]
    sizes = [sum(jobs[shard].cost.disk for shard in job["shards"]) for job in joins]
    assert max(sizes) > 200e9
    for job, size in zip(joins, sizes, strict=True):
        asked = imagenet.resources.asked(job.cost, 1)
        assert asked["gpu"] == 0 and asked["runtime"] > 2 * size / 50e6 / 60


def test_only_large_stores_are_packed(imagenet, tmp_path):
    """Any other keeps its settings, and so is not made again."""
    assert {job.settings.get("pack") for job in imagenet.plan.made_by("generate_attack").values()} >= {10, 50}
    small = run_of("cifar10", tmp_path).plan.made_by("generate_attack").values()
    assert {tuple(job.settings) for job in small} == {("request",), ("request", "shard")}
