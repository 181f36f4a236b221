"""Who may use a half-built artifact and a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pubdef.artifacts import complete_partial, is_whole
from pubdef.run import gpus
from pubdef_core.files import partial_path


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
    code = "import os; from pubdef.run import gpus; gpus.visible_gpus = lambda: '35'; "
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


def test_two_slurm_allocations_on_one_node_each_have_their_gpu_0(tmp_path, monkeypatch) -> None:
    monkeypatch.setattr(gpus, "visible_gpus", lambda: ["0"])
    monkeypatch.setattr(gpus.tempfile, "gettempdir", lambda: str(tmp_path))
    monkeypatch.setattr(gpus.time, "sleep", lambda _: pytest.fail("It waits for the other's GPU."))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    held = []
    for job in "12":
        monkeypatch.setenv("SLURM_JOB_ID", job)
        held.append(gpus.occupy.__wrapped__(1, 1))
    assert [list(places) for places in held] == [["0"], ["0"]]
