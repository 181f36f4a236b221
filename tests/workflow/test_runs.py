"""The real workflow: what a run leaves, what reruns when, and what a fault says.

One module, so that tests that are spread over workers by file share one finished run.
"""

import os
import re
import resource
import shutil
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from signal import SIGKILL, SIGTERM

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from filelock import FileLock

from pubdef.artifacts import STAMP
from pubdef.locations import WORKFLOW
from pubdef_core.defenses.loop import FILE, save_checkpoint
from pubdef_core.files import partial_path
from tests.workflow import launch
from tests.workflow.project import CLASSES, MODEL, PATTERNS, SOURCE, STUDY, TITLE, Project

TEST_STORE, TRAIN_STORE, VALIDATION_STORE = (
    f"attacks/{split}/{SOURCE}/pgd.zarr" for split in ("test", "train", "validation")
)
DEFENSE, SCORES = "defenses/pubdef", "predictions/test/pubdef.zarr"
REPORTING = {"tables", "tables/game", "report.html"}
PRETEND_GPUS = """
import os

if "PUBDEF_PRELOAD" in os.environ:
    import torch

    torch.cuda.device_count = lambda: 2
"""


def failure(project: Project, *arguments: str, status: int = 1, **options: object) -> str:
    output = project.run(*arguments, status=status, **options)
    assert "Traceback" not in output, output
    return output


def inodes(folder: Path) -> dict[Path, tuple[int, int]]:
    """Tells files that were kept from files that were made again."""
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def test_a_run_goes_from_images_to_a_report(finished: Project) -> None:
    summary = pd.read_csv(finished.results / "tables/summary.csv", index_col="defense").loc["pubdef"]
    assert summary["clean"] >= summary["worst"] > 50
    assert not list(finished.results.rglob("*.partial"))
    terminal = (finished.folder / "terminal.log").read_text()
    assert terminal.endswith(f"Report: {finished.results / 'report.html'}\n")
    assert {TEST_STORE, DEFENSE, SCORES} <= launch.made(terminal)
    assert (finished.results / f"logs/{DEFENSE}.log").read_text().count("epoch") >= 2


def test_xarray_selects_by_source_attack_class_and_file(finished: Project) -> None:
    code = re.findall(r"```python\n(.*?)```", (WORKFLOW / "docs/stores.md").read_text(), re.DOTALL)[2]
    names = {"xr": xr}
    with chdir(finished.results):
        exec(code.replace("normal-a", SOURCE).replace("Coat", CLASSES[1]), names)
        table = pd.read_csv("tables/classes.csv", index_col="class")
        assert 100 * float(names["on_coats"]) == pytest.approx(table.loc[CLASSES[1], "worst"])
        clean, attack = (
            xr.open_zarr(store).set_xindex("file").sel(file="7") for store in ("data/test.zarr", TEST_STORE)
        )
        assert (clean.images == np.load(finished.folder / "images.npz")["x_test"][7]).all()
        assert attack.class_name.values == clean.class_name.values == CLASSES[7 % 3]


def test_odd_names_stay_text(finished: Project) -> None:
    assert not list(finished.folder.parent.rglob("pwned"))
    assert list(finished.folder.parent.iterdir()) == [finished.folder]
    assert set(pd.read_csv(finished.results / "tables/grid.csv")["source"]) == {SOURCE}
    page = (finished.results / "report.html").read_text()
    assert "&lt;b&gt;{title}&lt;/b&gt; $(touch pwned)" in page and TITLE not in page


def test_a_users_images_are_in_the_page_only_on_request(project: Project) -> None:
    assert "data:image" not in (project.results / "report.html").read_text()
    project.change(show_images=True)
    project.run()
    page = (project.results / "report.html").read_text()
    assert "data:image" in page and "&lt;script&gt;alert(1)" in page and CLASSES[0] not in page


def test_a_path_that_a_clusters_shell_would_act_on_is_refused(project: Project) -> None:
    output = failure(project, "--profile", "slurm", "--forceall", status=2)
    assert f"{project.results} holds the character" in output


def test_a_job_sees_one_gpu_and_a_download_takes_none(project: Project, tmp_path: Path) -> None:
    """torch counts two GPUs, finds that it cannot use them, and takes the CPU."""
    (tmp_path / "sitecustomize.py").write_text(PRETEND_GPUS)
    shutil.rmtree(project.results)
    variables = {"CUDA_VISIBLE_DEVICES": "GPU-first,GPU-second", "DEVICES_LOG": str(tmp_path / "devices.log")}
    project.run(
        TEST_STORE, variables=variables | {"PYTHONPATH": f"{tmp_path}:{WORKFLOW}", "TMPDIR": str(tmp_path)}
    )
    seen = {tuple(line.split()) for line in (tmp_path / "devices.log").read_text().splitlines()}
    assert {gpus for script, gpus in seen if script == "fetch_model.py"} == {"GPU-first,GPU-second"}
    assert {gpus for script, gpus in seen if script == "generate_attack.py"} == {"GPU-first"}


def test_a_second_run_does_nothing_even_moved_reinstalled_and_set_otherwise(
    project: Project, tmp_path: Path
) -> None:
    install = tmp_path / "site-packages"
    workflow = shutil.copytree(launch.WORKFLOW / "pubdef", install / "pubdef") / "workflow"
    for package in ("pubdef_core", "snakemake_logger_plugin_pubdef", "workflow_scripts"):
        shutil.copytree(launch.WORKFLOW / package, install / package, copy_function=shutil.copy)
    for name in ("rules", "studies", "profiles"):
        shutil.copytree(launch.WORKFLOW / name, workflow / name, copy_function=shutil.copy)
    for name in ("Snakefile", "config.yaml", "environment.yml"):
        shutil.copy(launch.WORKFLOW / name, workflow)
    project.study.write_text(f"# A comment.\n{project.study.read_text()}")
    for name in ("images.npz", "mine.safetensors", "nets.py"):
        (project.folder / name).touch()
    before = inodes(project.results / "attacks") | inodes(project.results / "tables")
    output = project.run(
        "--config", "device=cpu", "work_ahead=false", cwd=tmp_path, install=install, cold=True
    )
    assert "Nothing to be done" in output
    assert inodes(project.results / "attacks") | inodes(project.results / "tables") == before


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        pytest.param(
            {"attacks": ["pgd", "mpgd"]}, {f"attacks/test/{SOURCE}/mpgd.zarr", SCORES}, id="an attack"
        ),
        pytest.param(
            {"sources": {SOURCE: MODEL, "new": MODEL}},
            {"models/new", "checks/models/new", "attacks/test/new/pgd.zarr", SCORES},
            id="a source",
        ),
        pytest.param(
            {"defenses": STUDY["defenses"] | {"new": {"method": "standard"}}},
            {"defenses/new", "predictions/test/new.zarr"},
            id="a defense",
        ),
        pytest.param({"training": STUDY["training"] | {"epochs": 3}}, {DEFENSE, SCORES}, id="epochs"),
        pytest.param(
            {"epsilon": "4/255"}, {TEST_STORE, TRAIN_STORE, VALIDATION_STORE, DEFENSE, SCORES}, id="epsilon"
        ),
    ],
)
def test_a_change_runs_only_what_it_needs(project: Project, keys: dict, expected: set[str]) -> None:
    project.change(**keys)
    assert project.pending() == expected | REPORTING


def test_a_change_is_noticed_without_snakemakes_records(project: Project) -> None:
    shutil.rmtree(project.results / ".snakemake")
    project.change(steps=3)
    assert {TEST_STORE, SCORES, *REPORTING} <= project.pending()


def test_a_dry_run_prints_just_the_table_of_jobs(project: Project) -> None:
    project.change(steps=3)
    output = project.run("--dry-run")
    assert output.count("Job stats") == 1 and "\nattack " in output and "input:" not in output


def test_forcing_remakes_just_what_was_named(project: Project) -> None:
    shutil.rmtree(project.results / ".snakemake")
    task, images = (inodes(project.results / "data" / name) for name in ("task", "test.zarr"))
    project.run("--force", "data/test.zarr")
    assert inodes(project.results / "data/task") == task
    assert not inodes(project.results / "data/test.zarr").items() & images.items()


def test_new_weights_remake_the_attack_though_their_file_looks_unchanged(project: Project) -> None:
    file, before = project.folder / "mine.safetensors", launch.contents(project.results / TEST_STORE)
    old = file.stat()
    project.write_weights(PATTERNS + 0.4 * PATTERNS[:, ::-1])
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    project.run(TEST_STORE)
    assert launch.contents(project.results / TEST_STORE)["delta/c/0/0/0/0/0"] != before["delta/c/0/0/0/0/0"]
    assert project.pending() == {TRAIN_STORE, VALIDATION_STORE, DEFENSE, SCORES, *REPORTING}


def test_shards_make_the_same_store_and_the_defense_is_kept(project: Project) -> None:
    def stored() -> dict[str, str]:
        return {k: v for k, v in launch.contents(project.results / TRAIN_STORE).items() if k != STAMP}

    unsharded, defense = stored(), inodes(project.results / DEFENSE)
    project.change(shard_size=1)
    shards = {f"shards/{TRAIN_STORE}/{number}" for number in (0, 1)}
    assert launch.made(project.run(DEFENSE)) == {*shards, TRAIN_STORE, DEFENSE}
    assert stored() == unsharded
    assert inodes(project.results / DEFENSE) == defense
    first, second = ({name for name in launch.contents(project.results / s) if "/c/" in name} for s in shards)
    assert first and second and not first & second


@pytest.mark.parametrize(
    ("damage", "words"), [("deleted", "is missing"), ("corrupted", "fails its checksum")]
)
def test_a_damaged_chunk_is_named(project: Project, damage: str, words: str) -> None:
    chunk = project.results / VALIDATION_STORE / "delta/c/0/0/0/0/0"
    if damage == "deleted":
        chunk.unlink()
    else:
        content = bytearray(chunk.read_bytes())
        content[len(content) // 2] ^= 1
        chunk.write_bytes(content)
    shutil.rmtree(project.results / DEFENSE)
    output = failure(project, DEFENSE)
    assert (
        f"{VALIDATION_STORE} is damaged: chunk delta/c/0/0/0/0/0 {words}. Delete it and run again" in output
    )
    assert not (project.results / DEFENSE).exists()


def test_a_deleted_store_comes_back_and_what_follows_is_kept(project: Project) -> None:
    expected, defense = launch.contents(project.results / TRAIN_STORE), inodes(project.results / DEFENSE)
    shutil.rmtree(project.results / TRAIN_STORE)
    project.run(DEFENSE)
    assert launch.contents(project.results / TRAIN_STORE) == expected
    assert inodes(project.results / DEFENSE) == defense


def test_a_full_disk_and_then_a_truncated_checkpoint(project: Project) -> None:
    def limit_files() -> None:  # Less than a checkpoint, and more than any log.
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    expected, unfinished = launch.contents(project.results / DEFENSE), partial_path(project.results / DEFENSE)
    shutil.rmtree(project.results / DEFENSE)
    output = failure(project, DEFENSE, preexec_fn=limit_files)
    assert f"Error in {DEFENSE}: no room to write it" in output and "Free some space" in output
    assert not (project.results / DEFENSE).exists()

    save_checkpoint(unfinished, {"history": []})
    os.truncate(unfinished / FILE, 100)
    assert f"{DEFENSE}.partial/{FILE} is cut short or corrupted. Delete it" in failure(project, DEFENSE)

    (unfinished / FILE).unlink()
    project.run(DEFENSE)
    assert launch.contents(project.results / DEFENSE) == expected


def test_a_disk_too_full_to_start_on(project: Project) -> None:
    output = failure(project, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)))
    assert output.startswith("Error: no room to write the results") and "Free some space" in output


def test_a_diverged_loss_names_the_model_and_the_key(project: Project) -> None:
    project.change(training=STUDY["training"] | {"learning_rate": 1e30})
    output = failure(project, DEFENSE)
    assert f"Error in {DEFENSE}: Training diverged in epoch 1" in output and "Lower 'learning_rate'" in output
    assert not (project.results / DEFENSE).exists()
    project.change()
    assert "epoch" not in project.run(DEFENSE) and (project.results / DEFENSE).exists()


def test_a_second_run_is_refused_while_the_first_lives(project: Project) -> None:
    shutil.rmtree(project.results / "data/test.zarr")
    with FileLock(project.results / ".pubdef/run.lock"):
        assert f"Another run is using {project.results}" in failure(project, "data/test.zarr", status=2)
    assert launch.made(project.run("data/test.zarr")) == {"data/test.zarr"}
    project.run("--unlock")


@contextmanager
def training(project, log, *, epoch):
    """A run that has reached this epoch. It is killed, with all its jobs, when the block ends."""
    with log.open("w") as file:
        run = launch.start_run(
            project.study, project.results.parent, "--cores", 1, DEFENSE, stdout=file, cold=True
        )
    try:
        while f"epoch {epoch} of" not in log.read_text():
            assert run.poll() is None, log.read_text()
            time.sleep(0.02)
        yield run
    finally:
        launch.kill_group(run)


def test_a_killed_run_goes_on_where_it_stopped(project: Project, tmp_path: Path) -> None:
    project.change(training=STUDY["training"] | {"epochs": 80, "validate_every": 80})
    unbroken = project.copy(tmp_path / "unbroken")
    with training(project, tmp_path / "terminal.log", epoch=5):
        pass
    assert not (project.results / DEFENSE).exists()
    resumed = project.run(DEFENSE)
    assert "epoch 80 of" in resumed and "epoch 4 of" not in resumed
    unbroken.run(DEFENSE, "--config", "work_ahead=false")
    assert launch.contents(project.results / DEFENSE) == launch.contents(unbroken.results / DEFENSE)


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL])
def test_killing_the_command_ends_its_jobs(project: Project, tmp_path: Path, signal: int) -> None:
    project.change(training=STUDY["training"] | {"epochs": 100_000, "validate_every": 100_000})
    with training(project, tmp_path / "terminal.log", epoch=2) as run:
        jobs = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal)
        assert len(jobs) > 2 and all(map(launch.ends, jobs))


def test_a_process_that_a_users_code_keeps_does_not_hold_the_job_up(project: Project) -> None:
    with (project.folder / "nets.py").open("a") as file:
        file.write("import subprocess\nsys.helper = subprocess.Popen(['cat'], stdin=subprocess.PIPE)\n")
    assert f"models/{SOURCE}" in launch.made(project.run(f"models/{SOURCE}"))


def test_snakemakes_own_report(project: Project) -> None:
    project.run("--report", str(page := project.folder / "workflow.html"))
    assert all(name in page.read_text() for name in ("summary.csv", "game.json", "report.html"))


def test_cuda_without_a_gpu_never_runs_on_the_cpu(project: Project) -> None:
    shutil.rmtree(project.results / DEFENSE)
    assert "device=cpu" in failure(project, DEFENSE, "--profile", "gpus")
    assert not (project.results / DEFENSE).exists()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"epsilom": 0.1}, "unknown key 'epsilom'. Did you mean 'epsilon'?"),
        ({"sources": {"../up": MODEL}}, "'../up' cannot name a folder"),
        ({"defenses": {"d": {"method": "pubdef", "against": ["nobody"]}}}, "defenses.d.against: 'nobody'"),
        ({"data": {"npz": "absent.npz"}}, "data.npz: there is no file"),
    ],
)
def test_a_bad_study_gets_one_line_before_any_job(tmp_path: Path, keys: dict, words: str) -> None:
    project = Project.create(tmp_path / "bad")
    project.change(**keys)
    (line,) = failure(project, status=2).splitlines()
    assert line.startswith("Error: ") and words in line
    assert not launch.contents(project.results)


def test_a_file_in_place_of_the_results_folder_gets_one_line(tmp_path: Path) -> None:
    (taken := tmp_path / "taken").write_text("mine")
    arguments = ["--snakefile", WORKFLOW / "Snakefile", "-n", "--config", "study=smoke", f"results={taken}"]
    *_, line = launch.finish(launch.start("snakemake", *arguments, cwd=tmp_path), status=2).splitlines()
    assert line.startswith("Error: ") and str(taken) in line
    assert taken.read_text() == "mine"
