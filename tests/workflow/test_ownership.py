"""Who may use a half-built artifact and a GPU, and what Snakemake's command line says of a job."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pubdef_core.artifacts import complete_partial, is_whole, partial_path
from pubdef_core.locations import WORKFLOW
from pubdef_core.running import gpus, options


@pytest.mark.parametrize(("fingerprint", "found"), [("same", True), ("other", False)])
def test_unfinished_work_is_kept_only_for_its_own_recipe(
    tmp_path: Path, fingerprint: str, found: bool
) -> None:
    def interrupted(folder: Path) -> None:
        (folder / "block").touch()
        raise KeyboardInterrupt

    output = tmp_path / "artifact"
    with pytest.raises(KeyboardInterrupt):
        complete_partial(output, {"fingerprint": "same"}, interrupted)
    assert not output.exists() and not is_whole(partial_path(output))
    complete_partial(output, {"fingerprint": fingerprint}, lambda folder: None)
    assert (partial_path(output) / "block").exists() == found


def test_places_fill_idle_devices_first_and_are_all_or_none(tmp_path: Path) -> None:
    held = [gpus.try_places(tmp_path, ["3", "5"], 2, 1) for _ in range(3)]
    assert [list(places) for places in held] == [["3"], ["5"], ["3"]]
    assert gpus.try_places(tmp_path, ["3", "5"], 2, 2) is None
    assert list(gpus.try_places(tmp_path, ["3", "5"], 2, 1)) == ["5"]


def test_each_job_gets_its_own_gpu_and_a_killed_one_frees_it(tmp_path: Path) -> None:
    code = "import os; from pubdef_core.running import gpus; gpus.visible_gpus = lambda: '35'; "
    code += "gpus.occupy(1, 1); "
    code += "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    variables = {"TMPDIR": str(tmp_path)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)

    def job() -> subprocess.Popen[str]:
        return subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables, text=True, **pipes)

    with job() as first, job() as second:
        taken = [first.stdout.readline(), second.stdout.readline()]
        with job() as third:
            second.kill()
            assert third.stdout.readline() == taken[1]
    assert sorted(taken) == ["3\n", "5\n"]


@pytest.mark.parametrize(
    ("typed", "forced"),
    [
        ("-c1 defenses/a", set()),
        ("-c1 -R defenses/a/ score_defense", {"defenses/a", "score_defense"}),
        ("-kf ./defenses/a", {"defenses/a"}),
        ("--forcerun=score_defense", {"score_defense"}),
        ("-Rscore_defense", {"score_defense"}),
        ("-pF", {"*"}),
        ("--forceall", {"*"}),
        ("--force-use-threads defenses/a", set()),
    ],
)
def test_what_was_forced(typed: str, forced: set[str]) -> None:
    assert {word for word in options.forced(typed.split()) if word[0] != "-"} == forced


def test_whether_jobs_go_to_a_cluster() -> None:
    slurm, local = (f"--profile={WORKFLOW}/profiles/{name}" for name in ("slurm", "gpus"))
    typed = {slurm: True, local: False, "-e slurm": True, f"{slurm} --executor local": False, "-c1": False}
    assert {words: options.submits(words.split()) for words in typed} == typed
