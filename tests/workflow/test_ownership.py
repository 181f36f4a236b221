"""Who may use a results folder, a half-built artifact and a GPU."""

import os
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from pubdef_core.artifacts import complete_partial, is_whole, partial_path, write_json
from pubdef_core.errors import PubDefError
from pubdef_core.running import gpus, owner


def locked_by(results: Path, holder: owner.Owner | None) -> Path:
    lock = results / ".snakemake/locks/0.output.lock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    if holder:
        write_json(results / owner.RECORD, asdict(holder))
    return lock


@pytest.mark.parametrize(
    "change", [{"started": "0"}, {"boot": "an earlier one"}], ids=["pid reused", "reboot"]
)
def test_a_certainly_dead_owners_lock_is_cleared(tmp_path: Path, change: dict[str, str]) -> None:
    lock = locked_by(tmp_path, replace(owner.Owner.here(os.getppid()), **change))
    assert owner.claim(tmp_path) == owner.Owner.of(tmp_path) == owner.Owner.here(os.getpid())
    assert not lock.exists()


@pytest.mark.parametrize("change", [{}, {"host": "another"}, {"namespace": "a container's"}, None], ids=str)
def test_any_other_lock_stays(tmp_path: Path, change: dict[str, str] | None) -> None:
    holder = None if change is None else replace(owner.Owner.here(os.getppid()), **change)
    lock = locked_by(tmp_path, holder)
    with pytest.raises(PubDefError, match="Another run" if change == {} else "--unlock"):
        owner.claim(tmp_path)
    assert lock.exists() and owner.Owner.of(tmp_path) == holder


@pytest.mark.parametrize(("fingerprint", "found"), [("same", True), ("other", False)])
def test_unfinished_work_is_kept_only_for_its_own_recipe(
    tmp_path: Path, fingerprint: str, found: bool
) -> None:
    def interrupted(folder: Path) -> None:
        (folder / "block").touch()
        raise KeyboardInterrupt

    output = tmp_path / "artifact"
    with pytest.raises(KeyboardInterrupt):
        complete_partial(output, "same", interrupted)
    assert not output.exists() and not is_whole(partial_path(output))
    complete_partial(output, fingerprint, lambda folder: None)
    assert (partial_path(output) / "block").exists() == found


def test_places_fill_idle_devices_first_and_are_all_or_none(tmp_path: Path) -> None:
    held = [gpus.try_places(tmp_path, ["3", "5"], 2, 1) for _ in range(3)]
    assert [list(places) for places in held] == [["3"], ["5"], ["3"]]
    assert gpus.try_places(tmp_path, ["3", "5"], 2, 2) is None
    assert list(gpus.try_places(tmp_path, ["3", "5"], 2, 1)) == ["5"]


def test_each_job_gets_its_own_gpu_and_a_killed_one_frees_it(tmp_path: Path) -> None:
    code = "import os; from pubdef_core.running.gpus import occupy; occupy(1); "
    code += "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    variables = {gpus.GPUS_VARIABLE: "3,5", gpus.SHARE_VARIABLE: "1", "TMPDIR": str(tmp_path)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)

    def job() -> subprocess.Popen[str]:
        return subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables, text=True, **pipes)

    with job() as first, job() as second:
        taken = [first.stdout.readline(), second.stdout.readline()]
        with job() as third:
            second.kill()
            assert third.stdout.readline() == taken[1]
    assert sorted(taken) == ["3\n", "5\n"]
