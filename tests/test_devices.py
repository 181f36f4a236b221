"""Everything stays on the model's device. The meta device shows that without a GPU, because it refuses
both to mix with CPU tensors and to hand a value to the host. With a GPU, the same runs for real."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from torch import nn

from pubdef.inputs.hubs.factory import call
from pubdef.jobs.losses import loss_for
from pubdef.study.requests import Cell
from pubdef_core import PubDefError, attack, devices, load_attack, load_model
from pubdef_core.attacks import surrogate
from pubdef_core.attacks.methods import COMPOSITIONS
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.data.feed import Batch, Feed
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses import inner
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.method import TrainingState
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.models.copying import WorkingCopy, is_quantised, plain_copy
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.predict import Predictor
from pubdef_core.models.settings import Policy
from pubdef_core.threats import Linf
from tests.toys import attack_store, config, fetched, grid_images, image_store, levels, small_network, trained
from workflow_scripts.score import score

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
def stored_attacks(toy):
    store = attack_store(
        toy / "stream.zarr", toy / "a", toy / "train.zarr", split="train", copies=2, crop=True
    )
    return [StoredAttack(source="a", attack="pgd", weight=1, store=store)] * 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", [*COMPOSITIONS, "noise", "pgd-decoy-random"])
def test_an_attack_never_leaves_the_device(device, never_waits, method):
    images, labels = grid_images(4, 3, 8, 8).to(device), torch.arange(4, device=device)
    source = Surrogate(small_network(), images)
    spec = AttackSpec.model_validate(method).resolved(Linf(8 / 255), 2)
    if spec.steps:  # Some methods bring their own hundreds.
        spec = spec.model_copy(update={"steps": min(spec.steps, 10)})
    assert never_waits(lambda: perturb(spec, source, images, labels, 0)).images.device.type == device


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "recipe",
    [{"method": name} for name in ("corruption", "frozen-trs", "ensemble-at")]
    + [{"method": name, "attack_steps": 1} for name in ("adversarial", "trs-at", "dverge-at")]
    + [{"method": "pubdef", "loss": loss} for loss in ("random", "sampled", "top-k", "dynamic-acc")],
    ids=lambda recipe: recipe.get("loss", recipe["method"]),
)
def test_a_training_step_never_leaves_the_device(device, never_waits, toy, stored_attacks, recipe):
    name, device = recipe["method"], torch.device(device)
    short = {"smoothness_steps": 1} if "trs" in name else {"distill_steps": 1} if "dverge" in name else {}
    model = (
        Ensemble([load_model(toy / n) for n in "ab"], Policy(rule="mean"))
        if name.startswith(("trs", "dverge"))
        else load_model(toy / "b")
    )
    fixed = {"a": toy / "a"} if name in ("frozen-trs", "ensemble-at") else {}
    settings = config(
        toy,
        recipe | short | {"optimizer": "sgd", "augment": True, "cutmix": True},
        stored_attacks=stored_attacks,
        fixed=fixed,
        precision="auto",
    )
    trainer = Trainer(loss_for(model.to(device), settings), device)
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
def test_jobs_on_the_gpu_train_attack_and_score(toy, stored_attacks, tmp_path):
    model = trained(
        toy,
        tmp_path / "model",
        {"method": "pubdef", "epochs": 4},
        stored_attacks=stored_attacks,
        precision="auto",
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


@pytest.fixture
def callers_precision(request):
    """As a caller may have set it, by the switch that torch recommends."""
    torch.backends.fp32_precision = request.param
    yield
    torch.backends.fp32_precision = "none"


def precisions():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


@pytest.mark.parametrize("callers_precision", ["none", "tf32", "ieee"], indirect=True)
def test_scoring_and_cw_run_without_tf32_and_leave_the_callers_setting(callers_precision):
    network, images, seen, before = small_network(), grid_images(4, 3, 8, 8), [], precisions()
    labels = network(images).argmax(1)
    network.register_forward_hook(lambda *_: seen.append(precisions()))
    attack(network, images, labels, "cw", steps=2, searches=1)
    assert "tf32" not in seen[-1] and precisions() == before
    predicted = Predictor(network, images)((images * 255).round().byte().numpy())
    assert "tf32" not in seen[-1] and precisions() == before and predicted[0].tolist() == labels.tolist()


class WithoutCudnn(nn.Sequential):
    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return super().forward(x)


@pytest.mark.parametrize("callers_precision", ["none", "tf32"], indirect=True)
def test_a_model_may_use_cudnn_flags_in_exact_float32(callers_precision):
    model, images, before = WithoutCudnn(small_network()), grid_images(4, 3, 8, 8), precisions()
    expected = model[0](images)
    with devices.exact_float32(), devices.exact_float32():
        assert torch.equal(model(images), expected)
        assert "tf32" not in precisions()
    assert precisions() == before
    torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"  # It still follows the caller's switch.


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_older_matmul_switch_stays_readable_and_is_put_back_after_an_error(precision):
    matmuls = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    torch.set_float32_matmul_precision(precision)
    try:
        before = [matmul.fp32_precision for matmul in matmuls]
        with pytest.raises(KeyError), devices.exact_float32():
            assert not torch.backends.cuda.matmul.allow_tf32
            assert [matmul.fp32_precision for matmul in matmuls] == ["ieee", "ieee"]
            raise KeyError
        assert torch.get_float32_matmul_precision() == precision
        assert [matmul.fp32_precision for matmul in matmuls] == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for matmul in matmuls:
            matmul.fp32_precision = "none"


@pytest.mark.parametrize("method", ["adversarial", "pubdef-at"])
def test_validation_attacks_in_the_studys_precision(toy, stored_attacks, method, monkeypatch):
    sources = []

    def unchanged(source, budget, *_, **__):
        sources.append(source)
        return budget.start(devices.generator(torch.device("cpu"), 0))

    monkeypatch.setattr(inner, "pgd", unchanged)
    settings = config(toy, {"method": method}, stored_attacks=stored_attacks, precision="float32")
    loss = loss_for(load_model(toy / "b"), settings)
    loss.validate(ImageStore(settings.validation), torch.device("cpu"))
    assert sources and all(source.exact for source in sources)


def test_a_gpu_that_torch_has_no_code_for_is_not_used(monkeypatch, capsys):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("PUBDEF_DEVICE", "auto")
    assert devices.job_device().type == "cpu" and "no kernel image" in capsys.readouterr().err
    monkeypatch.setenv("PUBDEF_DEVICE", "cuda")
    with pytest.raises(PubDefError, match="no kernel image"):
        devices.job_device()


def test_cudnn_9_running_out_of_memory_halves_the_batch():
    def work(rows):
        if rows.stop - rows.start > 2:
            raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")
        return rows.stop - rows.start

    assert devices.Batcher(8).map(work, 8) == [2] * 4


class TwoAtMost(nn.Module):
    @torch.jit.ignore
    def allocate(self, count: int) -> None:
        if count > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def forward(self, x):
        self.allocate(len(x))
        return len(x)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_running_out_of_memory_halves_the_batch():
    model, x = torch.jit.script(TwoAtMost()), torch.ones(8)
    with pytest.raises(RuntimeError) as raised:
        model(x)
    assert raised.type is RuntimeError
    assert devices.Batcher(8).map(lambda rows: model(x[rows]), 8) == [2] * 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scripted", [False, True])
def test_a_quantised_model_is_never_tried_off_the_cpu(scripted, monkeypatch):
    plain = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    model, tried, fresh = torch.ao.quantization.quantize_dynamic(plain), [], WorkingCopy.fresh
    model = torch.jit.trace(model, torch.rand(1, 3, 2, 2)) if scripted else model
    monkeypatch.setattr(WorkingCopy, "fresh", lambda self: tried.append(self.device.type) or fresh(self))
    with suppress(PubDefError):  # A meta tensor cannot come to the CPU, as a GPU's would.
        WorkingCopy(model, torch.rand(1, 3, 2, 2, device="meta"))
    assert set(tried) == {"cpu"} and not is_quantised(plain)


def test_a_factory_may_return_data_parallel_on_a_host_with_gpus(tmp_path):
    (tmp_path / "nets.py").write_text(
        "import torch\n"
        "def build():\n"
        "    model = torch.nn.DataParallel(torch.nn.Linear(2, 3))\n"
        "    model.device_ids, model.src_device_obj = [0, 1], torch.device('cuda:0')\n"
        "    return model\n"
    )
    assert call(tmp_path / "nets.py", "build")[0](torch.ones(1, 2)).shape == (1, 3)


class Rows(nn.Module):
    """Reads an image row by row, and makes a tensor on a device that tracing writes down."""

    def __init__(self, recurrent):
        super().__init__()
        self.lstm = nn.LSTM(8, 8, 2, batch_first=True, dropout=0.5) if recurrent else None
        self.head, self.offset = nn.Linear(8, 3), torch.ones(3)

    def forward(self, x):
        rows = self.lstm(x[:, 0])[0] if self.lstm else x[:, 0] + torch.arange(8, device=x.device)
        return self.head(rows[:, -1]) + (0 if self.lstm else self.offset)


@pytest.mark.parametrize("device", DEVICES)
def test_an_exported_program_moves_to_the_device(device, tmp_path):
    images = grid_images(2, 1, 8, 8)
    torch.export.save(torch.export.export(Rows(False), (images,)), tmp_path / "model.pt2")
    store = image_store(tmp_path / "test.zarr", 6, classes=3)
    model = load_model(fetched(tmp_path / "model", store, file=str(tmp_path / "model.pt2")))
    assert plain_copy(model, torch.device(device))(images.to(device)).device.type == device


@pytest.mark.parametrize("device", ["cpu", DEVICES[1]])
def test_an_lstm_is_attacked_in_the_mode_that_cudnn_differentiates_and_without_dropout(device):
    model, images = Rows(True).eval().to(device), grid_images(4, 1, 8, 8).to(device)
    source = Surrogate(model, images, "float32")
    assert source.members[0].eval().model.lstm.training and not source.no_gradient
    torch.testing.assert_close(source.logits(images), model(images), atol=1e-3, rtol=0)
