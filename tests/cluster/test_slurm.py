"""The smoke study through the Slurm profile, on the cluster that with-slurm.sh starts."""

import os
import re
import subprocess
import time

import pytest

from tests.workflow import launch
from tests.workflow.test_search import staged, verdict

pytestmark = [
    pytest.mark.cluster,
    # It cancels a job, so it must never meet a real cluster.
    pytest.mark.skipif("PUBDEF_TEST_SLURM" not in os.environ, reason="run it with make test-cluster"),
]
WITHOUT_WAITING = [
    *("--slurm-status-command", "squeue"),
    *("--slurm-init-seconds-before-status-checks", 2),
    *("--seconds-between-status-checks", 2),
    "--slurm-no-account",
]
VICTIM = "defenses/pubdef"


def submitted():
    """Each job's submissions, oldest first, as Slurm describes them."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True).splitlines()
    jobs = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if line.startswith("JobId")]
    found = {}
    for job in sorted(jobs, key=lambda job: int(job["JobId"])):
        found.setdefault(job["Comment"].removeprefix("rule_"), []).append(job)
    return found


def submissions(rule, wildcard):
    return submitted().get(f"{rule}_wildcards_{wildcard.replace('/', '_')}", [])


def test_smoke_survives_a_cancelled_job(tmp_path):
    (tmp_path := tmp_path / "a b; {c} & (é)").mkdir()
    results, deadline = tmp_path / "smoke", time.monotonic() + launch.PATIENCE
    with (log := tmp_path / "terminal.log").open("w") as file:
        run = launch.start_run("smoke", tmp_path, "--profile", "slurm", *WITHOUT_WAITING, stdout=file)
    try:
        # The folder appears before the job imports torch, which leaves seconds to cancel it in.
        while not (results / f"{VICTIM}.partial").exists():
            assert run.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        subprocess.run(["scancel", submissions("train", VICTIM)[0]["JobId"]], check=True)
        assert run.wait(launch.PATIENCE) == 0, log.read_text()
    finally:
        launch.kill_group(run)

    assert (results / "report.html").is_file()
    assert not list(results.rglob("*.partial"))
    first, second = submissions("train", VICTIM)
    assert (first["JobState"], second["JobState"]) == ("CANCELLED", "COMPLETED")
    assert first["TimeLimit"] < second["TimeLimit"]
    assert (first["MinMemoryNode"], second["MinMemoryNode"]) == ("3000M", "4500M")
    assert "gpu" in second["TresPerJob"] and second["NumNodes"] in ("1", "1-1")
    assert "CANCELLED" in log.read_text(), "The scheduler's reason is shown."
    assert "TresPerJob" not in submissions("prepare_data", "test")[0]
    assert not any(name.startswith("describe_data") for name in submitted()), (
        "Downloads stay on the submitting host."
    )
    assert not launch.listed(launch.run("smoke", tmp_path, "-np"))


def test_the_rungs_of_a_search_are_submitted(tmp_path):
    project = staged(tmp_path / "project", "16/255")
    project.run("search/3")  # Each round of jobs takes the cluster half a minute.
    options = ["--profile", "slurm", *WITHOUT_WAITING]
    launch.finish(launch.start_run(project.study, project.results.parent, *options))
    assert verdict(project)["provisional"] is False
    for attack in ("far+near/smooth-relu@4", "near/mpgd@8"):
        states = [job["JobState"] for job in submissions("attack_from_defense", f"escalated/{attack}")]
        assert states == ["COMPLETED"]
    assert not any(name.startswith("climb") for name in submitted()), "Decisions stay on the submitting host."


def test_a_refused_submission_shows_the_schedulers_reason(tmp_path):
    options = ["--profile", "slurm", *WITHOUT_WAITING, "--default-resources", "slurm_partition=absent"]
    output = launch.finish(launch.start_run("smoke", tmp_path, "data/test.zarr", *options), status=1)
    assert "invalid partition specified: absent" in output
