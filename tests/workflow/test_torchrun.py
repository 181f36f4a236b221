"""One training job over two gloo processes."""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from pubdef.inputs.models.card import WEIGHTS, read_card
from pubdef.locations import WORKFLOW
from pubdef_core.defenses.loop import FILE
from pubdef_core.files import partial_path
from tests.workflow import launch
from tests.workflow.project import STUDY, Project

DEFENSE = "defenses/pubdef"
LOOPBACK = {"GLOO_SOCKET_IFNAME": next(name for name in psutil.net_if_addrs() if name.startswith("lo"))}


CRAMPED = """
import os
from pathlib import Path

if os.environ.get("RANK") == "1":
    Path(__file__).with_name("second").touch()
if os.environ.get("RANK") == "1" and {}:
    from pubdef_core.defenses.pubdef import PubDef

    def forward(self, x, *rest, whole=PubDef.forward):
        if len(x) > 4:
            Path(__file__).with_name("refused").touch()
            raise MemoryError
        return whole(self, x, *rest)

    PubDef.forward = forward
"""


@pytest.mark.parametrize("cramped", [False, True], ids=["roomy", "one-out-of-memory"])
def test_two_processes_train_what_one_does(project: Project, tmp_path: Path, cramped: bool) -> None:
    """Its 49 images leave a last batch of one, which only one process holds."""
    (tmp_path / "sitecustomize.py").write_text(CRAMPED.format(cramped))
    folder = project.results / DEFENSE
    one, history = load_file(folder / WEIGHTS), read_card(folder)["provenance"]["history"]
    shutil.rmtree(folder)
    project.change(training=STUDY["training"] | {"gpus": 2})
    project.run(DEFENSE, variables=LOOPBACK | {"PYTHONPATH": f"{tmp_path}:{WORKFLOW}"})
    assert (tmp_path / "second").exists() and (tmp_path / "refused").exists() == cramped
    provenance = read_card(folder)["provenance"]
    assert [e["loss"] for e in provenance["history"]] == pytest.approx([e["loss"] for e in history], rel=1e-4)
    for key, two in load_file(folder / WEIGHTS).items():
        np.testing.assert_allclose(two, one[key], atol=1e-5)


def test_no_process_outlives_a_killed_job(project: Project, tmp_path: Path) -> None:
    """torchrun gives each a session of its own, where it would go on writing under the next run."""
    project.change(training=STUDY["training"] | {"gpus": 2, "epochs": 10**6})
    with (log := tmp_path / "terminal.log").open("w") as file:
        options = {"variables": LOOPBACK, "stdout": file, "stderr": subprocess.STDOUT, "cold": True}
        run = launch.start_run(project.study, project.results.parent, "--cores", 1, DEFENSE, **options)
    workers: list[psutil.Process] = []
    try:
        while not (partial_path(project.results / DEFENSE) / FILE).exists():
            assert run.poll() is None, log.read_text()
            time.sleep(0.05)
        children = psutil.Process(run.pid).children(recursive=True)
        workers = [child for child in children if "LOCAL_RANK" in child.environ()]
        for worker in workers[1:]:
            worker.suspend()  # The first then waits for it in silence, and no broken pipe can end it.
        launch.kill_group(run)
        assert len(workers) == 2
        assert launch.ends(workers[0])
    finally:
        launch.kill_group(run)
        for worker in filter(psutil.Process.is_running, workers):
            worker.kill()
