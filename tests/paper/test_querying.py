"""The query job, on a linear model whose distance to the boundary is known."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from pubdef.inputs.models.folder import save_ensemble, save_single
from pubdef.report.grid import GRID_COLUMNS
from pubdef.report.queries import block_file, query_frame, query_rows
from pubdef_core.data.stores import write_images
from pubdef_core.data.task import Task
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.models.classifier import ModelConfig, Preprocessing, SingleModel
from pubdef_core.models.settings import Policy
from tests import odd_models
from tests.toys import fetched, scores_of, store_of
from workflow_scripts import query as querying

SHAPE = (1, 4, 4)


def brightness(x):
    """Class 0 below a mean of one half, so a flat image's ℓ∞ distance is its gap to that."""
    gap = x.flatten(1).mean(1) - 0.5
    return torch.stack([-gap, gap], 1)


def attacked(gaps, method, **options):
    x = (0.5 - torch.tensor(gaps)).view(-1, 1, 1, 1).expand(-1, *SHAPE).contiguous()
    settings = {"budget": 400, "noise": 0.0, "epsilon": 0.1, "seed": 0} | options
    return querying.attack_block(
        brightness, x, torch.zeros(len(x), dtype=torch.long), method=method, **settings
    )


@pytest.mark.parametrize("method", ["square", "hop-skip-jump", "geoda"])
def test_only_errors_within_epsilon_cost_accuracy(method):
    found = attacked([-0.05, 0.03, 0.15], method)
    assert list(found["clean"]) == [0, 1, 1]
    assert list(found["correct"]) == [0, 0, 1]
    assert found["queries"].max() <= 400
    if method != "square":
        assert found["distance"] == pytest.approx([0, 0.03, 0.15], rel=0.3)


def test_one_lucky_wrong_answer_is_not_a_success():
    """With no room to move, Square still meets a wrong answer. The truth is Φ(gap / (σ/4)) = Φ(1)."""
    found = attacked([0.01] * 200, "square", epsilon=0, noise=0.04, budget=100)
    assert found["queries"].max() < 100
    assert found["correct"].mean() == pytest.approx(0.841, abs=0.03)


@pytest.mark.parametrize("rule", [None, "vote", "random"])
def test_a_job_resumes_by_block_and_reads_back_as_grid_rows(tmp_path, monkeypatch, rule):
    monkeypatch.setenv("PUBDEF_DEVICE", "cpu")
    task, rng = Task(classes=["a", "b"], shape=SHAPE), np.random.default_rng(0)
    pixels, labels = rng.integers(256, size=(600, *SHAPE), dtype=np.uint8), rng.integers(2, size=600)
    described = {"labels": labels, "index": np.arange(600), "shape": SHAPE, "task": task, "attributes": {}}
    write_images(tmp_path / "test.zarr", [pixels[:500], pixels[500:]], **described)
    config = ModelConfig(
        hub="architecture", options={"name": "mlp"}, task=task, preprocessing=Preprocessing()
    )
    for seed in range(2):
        torch.manual_seed(seed)
        save_single(
            SingleModel(build_architecture("mlp", SHAPE, 2), config), model := tmp_path / str(seed), {}
        )
    if rule:
        save_ensemble([tmp_path / "0", tmp_path / "1"], Policy(rule=rule), model := tmp_path / "pool", {})
    folder = tmp_path / "result"
    job = {"defense": "mine", "model": model, "images": tmp_path / "test.zarr", "method": "square"}
    job |= {"budget": 5, "noise": 0.01, "epsilon": 0.1, "limit": 520, "seed": 0}

    querying.query(folder, **job)
    whole, first = query_frame([folder]), block_file(folder, 0).stat()
    block_file(folder, 1).unlink()
    querying.query(folder, **job)
    assert query_frame([folder]).equals(whole)
    assert block_file(folder, 0).stat().st_ino == first.st_ino
    rows = query_rows([folder])
    assert list(rows) == list(query_rows([])) == GRID_COLUMNS
    assert list(rows.loc[0, ["defense", "attack", "threat", "n"]]) == ["mine", "square-5", "query", 520]


@pytest.mark.known_bad
def test_an_answer_outside_the_datas_classes_is_wrong_as_it_is_in_the_grid(tmp_path, monkeypatch):
    monkeypatch.setenv("PUBDEF_DEVICE", "cpu")
    pixels, _ = odd_models.data(40, classes=4)
    logits = odd_models.four_classes()(torch.from_numpy(pixels) / 255)
    images = store_of(tmp_path / "test.zarr", pixels, logits[:, :2].argmax(1).numpy(), ["a", "b"])
    model = fetched(tmp_path / "model", images, factory="tests.odd_models:four_classes", classes=list("abcd"))
    job = {"defense": "mine", "model": model, "images": images, "method": "square"}
    querying.query(tmp_path / "result", **job, budget=5, noise=0, epsilon=0.01, limit=len(pixels), seed=0)
    clean = scores_of(model, images).accuracy(0)
    with np.load(block_file(tmp_path / "result", 0)) as found:
        assert 100 * found["clean"].mean() == pytest.approx(clean) and clean < 80
        assert found["correct"].mean() <= found["clean"].mean()


def test_results_are_read_without_torch():
    code = "import sys, pubdef.report.queries; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
