"""Everything stays on the model's device. The meta device shows that without a GPU, because it refuses
both to mix with CPU tensors and to hand a value to the host. With a GPU, the same runs for real."""

import numpy as np
import pytest
import torch

from pubdef_core import PubDefError, attack, devices, load_attack, load_model
from pubdef_core.attacks import surrogate
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.data.feed import Batch, Feed
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.method import TrainingState
from pubdef_core.defenses.registry import LOSSES
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.score import score
from pubdef_core.models.card import Policy
from pubdef_core.models.committee import Committee
from pubdef_core.study.attack_methods import COMPOSITIONS
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.requests import Cell, Stream
from pubdef_core.study.threats import Linf
from tests.toys import attack_store, course, grid_images, image_store, levels, small_network, trained

DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def never_waits(device):
    """Runs a function once to warm up, and again with any wait for the GPU made an error."""

    def run(function):
        if device == "meta":
            return function()
        function()
        torch.cuda.set_sync_debug_mode("error")
        try:
            return function()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return run


@pytest.fixture
def streams(toy):
    store = attack_store(
        toy / "stream.zarr", toy / "a", toy / "train.zarr", split="train", copies=2, crop=True
    )
    return [Stream(source="a", attack="pgd", weight=1, store=store)] * 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", [*COMPOSITIONS, "noise", "pgd-decoy-random"])
def test_an_attack_never_leaves_the_device(device, never_waits, method):
    images, labels = grid_images(4, 3, 8, 8).to(device), torch.arange(4, device=device)
    source, spec = (
        Surrogate(small_network(), images),
        AttackSpec.model_validate(method).resolved(Linf(8 / 255), 2),
    )
    assert never_waits(lambda: perturb(spec, source, images, labels, 0)).images.device.type == device


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "recipe",
    [{"method": name} for name in ("corruption", "frozen-trs", "ensemble-at")]
    + [{"method": name, "attack_steps": 1} for name in ("adversarial", "trs-at", "dverge-at")]
    + [{"method": "pubdef", "loss": loss} for loss in ("random", "top-k", "dynamic-acc")],
    ids=lambda recipe: recipe.get("loss", recipe["method"]),
)
def test_a_training_step_never_leaves_the_device(device, never_waits, toy, streams, recipe):
    name, device = recipe["method"], torch.device(device)
    short = {"smoothness_steps": 1} if "trs" in name else {"distill_steps": 1} if "dverge" in name else {}
    model = (
        Committee([load_model(toy / n) for n in "ab"], Policy(rule="mean"))
        if name.startswith(("trs", "dverge"))
        else load_model(toy / "b")
    )
    fixed = {"a": toy / "a"} if name in ("frozen-trs", "ensemble-at") else {}
    settings = course(
        toy,
        recipe | short | {"optimizer": "sgd", "augment": True, "cutmix": True},
        streams=streams,
        fixed=fixed,
        precision="auto",
    )
    trainer = Trainer(LOSSES[name](model.to(device), settings), device)
    batch = Batch(
        *(part.to(device) for part in next(trainer.method.feed(trainer.images, torch.device("cpu")).epoch(0)))
    )
    generator = devices.generator(device, 0)
    trainer.method.train()
    loss = never_waits(
        lambda: trainer.step(*trainer.prepare(batch, generator), TrainingState(0.5, generator, 0))
    )
    assert loss.device.type == device.type


def test_asking_for_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setenv("PUBDEF_DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(PubDefError, match="no GPU"):
        devices.job_device()


@pytest.mark.cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_an_attack_on_the_gpu_is_as_strong_as_on_the_cpu(compiled, monkeypatch):
    monkeypatch.setattr(surrogate, "COMPILE_ABOVE", 0 if compiled else float("inf"))
    network, images = small_network(), grid_images(64, 3, 16, 16)
    labels = network(images).argmax(1)
    attacked = [attack(small_network().to(device), images, labels) for device in ("cpu", "cuda")]
    cpu, gpu = (torch.nn.functional.cross_entropy(network(x), labels).item() for x in attacked)
    assert gpu == pytest.approx(cpu, rel=0.03) and levels(attacked[1], images).abs().max() == 8


@pytest.mark.cuda
@pytest.mark.parametrize("room", [0, 1e9])
def test_the_gpu_is_fed_the_same_batches_resident_or_streamed(tmp_path, room):
    clean = ImageStore(image_store(tmp_path / "train.zarr", 5000))
    cpu, gpu = (Feed(clean, 300, torch.device(device)) for device in ("cpu", "cuda"))
    gpu.room = room
    for seed in (0, 1):
        assert all(
            torch.equal(a.images, b.images.cpu())
            for a, b in zip(cpu.epoch(seed), gpu.epoch(seed), strict=True)
        )
    assert bool(gpu.resident) == bool(room)


@pytest.mark.cuda
def test_jobs_on_the_gpu_train_attack_and_score(toy, streams, tmp_path):
    model = trained(
        toy, tmp_path / "model", {"method": "pubdef", "epochs": 4}, streams=streams, precision="auto"
    )
    store = load_attack(attack_store(tmp_path / "b.zarr", toy / "b", toy / "validation.zarr"))
    cells = [Cell(source="b", attack="pgd", store=store.path)]
    score(
        tmp_path / "scores.zarr",
        model=model,
        images=toy / "validation.zarr",
        cells=cells,
        seed=0,
        kept=tmp_path / "kept",
    )
    predictions, on_cpu = (
        Predictions(tmp_path / "scores.zarr"),
        load_model(model)(torch.from_numpy(store[:]) / 255),
    )
    assert store.attributes["device"] == "cuda" and predictions.accuracy(0) > 90
    assert np.array_equal(predictions.predicted(1)[0], on_cpu.argmax(1))
