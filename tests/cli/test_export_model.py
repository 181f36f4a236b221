import json
import runpy
import shutil
import signal
import sys
import zipfile
from argparse import ArgumentParser
from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file

from pubdef.cli import export
from pubdef.inputs.models.folder import save_ensemble, save_single
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import load_model
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.settings import Policy
from tests.toys import attack_store, fetched, scores_of
from workflow_scripts.fetch_model import fetch_model

NETS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten())
        self.head = nn.Linear(4 * 6 * 6, 3)

    def forward(self, x):
        return {"logits": self.head(self.body(x))}

class Confidential(Net):
    def forward(self, x):
        with torch.no_grad():
            trade_secret = x.relu()  # Patent pending
        return super().forward(trade_secret + x)

class Branching(Net):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)
"""
IMAGES = torch.rand(5, 1, 12, 12, generator=torch.Generator().manual_seed(1))


def exported(model, *options, onnx=False):
    parser, output = ArgumentParser(), model.with_name("out")
    export.add_arguments(parser)
    export.main(parser.parse_args([str(model), "-o", str(output), *options, *["--no-onnx"] * (not onnx)]))
    return output


def saved(folder, name="Net", mean=0.4):
    """A user's network that needs resizing, more channels, normalising and its classes reordered."""
    (folder / "nets.py").write_text(NETS)
    keys = {"mean": [mean] * 3, "std": [0.2] * 3, "input_size": 8, "classes": ["c", "b", "a"]}
    spec, model = ModelSpec(factory=f"{folder}/nets.py:{name}", **keys), folder / f"model-{mean}"
    fetch_model(model, spec=spec, task=Task(classes=["a", "c"], shape=(1, 12, 12)))
    return model


def answers(folder):
    return torch.export.load(folder / "model.pt2").module()(IMAGES)


def test_the_program_and_the_weights_stand_alone(tmp_path):
    output = exported(model := saved(tmp_path))
    torch.testing.assert_close(answers(output), load_model(model)(IMAGES))
    own = runpy.run_path(str(tmp_path / "nets.py"))["Net"]().eval()
    own.load_state_dict(load_file(output / "weights.safetensors"))
    outputs = json.loads(safe_open(output / "weights.safetensors", "pt").metadata()["pubdef"])["outputs"]
    assert "mean" not in (output / "export.json").read_text()
    torch.testing.assert_close(
        own(load_model(model).preprocess(IMAGES))["logits"][:, outputs], answers(output)
    )


@pytest.mark.parametrize("rule", ["mean", "vote"])
def test_an_ensemble_is_one_program(tmp_path, rule):
    save_ensemble([saved(tmp_path), saved(tmp_path, mean=0.9)], Policy(rule=rule), tmp_path / "both", {})
    torch.testing.assert_close(answers(exported(tmp_path / "both")), load_model(tmp_path / "both")(IMAGES))


def test_a_random_pool_is_not_frozen(tmp_path, capsys):
    members = [saved(tmp_path), saved(tmp_path, mean=0.9)]
    save_ensemble(members, Policy(rule="random"), tmp_path / "pool", {})
    output = exported(tmp_path / "pool")
    assert not (output / "model.pt2").exists() and "Draw afresh" in capsys.readouterr().out
    torch.testing.assert_close(answers(output / "members/1"), load_model(members[1])(IMAGES))


def test_the_onnx_program_holds_the_preprocessing(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(exported(model := saved(tmp_path), onnx=True) / "model.onnx")
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == ["a", "c"] and "grey pixels from 0 to 1" in notes["input"]
    (logits,) = session.run(["logits"], {"images": IMAGES.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), load_model(model)(IMAGES), rtol=1e-4, atol=1e-4)


def contents(output):
    for file in filter(Path.is_file, output.rglob("*")):
        if file.suffix == ".pt2":
            with zipfile.ZipFile(file) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist())
        else:
            yield file.name, file.read_bytes()


def holding(output, *texts):
    return [(name, text) for name, content in contents(output) for text in texts if text.encode() in content]


@pytest.mark.parametrize("is_copied", [True, False])
@pytest.mark.known_bad
def test_no_file_holds_code_or_paths(tmp_path, monkeypatch, is_copied):
    pytest.importorskip("onnxruntime")
    if not is_copied:
        monkeypatch.setitem(globals(), "NETS", f"{NETS}\nglobals()")
    output = exported(saved(tmp_path, "Confidential"), onnx=True)
    assert (output / "model.onnx").exists()
    code = ("trade_secret", "Patent", "Confidential", "self.head", "nets.py", "pubdef_core", "site-packages")
    assert holding(output, str(tmp_path), *code) == []


@pytest.mark.parametrize("hub", ["huggingface", "timm"])
def test_the_native_folder_holds_no_paths_and_keeps_its_labels(tmp_path, hub):
    labels, own = ["/m/cat", "/m/dog"], tmp_path / "own"
    if hub == "timm":
        network = timm.create_model("test_resnet", num_classes=2)
        timm.models.save_for_hf(network, own, {"label_names": labels}, safe_serialization=True)
    else:
        config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], id2label=dict(enumerate(labels)))
        transformers.ResNetForImageClassification(config).save_pretrained(own)
    origins = {"_name_or_path": "runs/private", "trained_on": {"images": ["/srv/private/images"]}}
    (own / "config.json").write_text(json.dumps(json.loads((own / "config.json").read_text()) | origins))
    (tmp_path / "model").mkdir()
    task = Task(classes=labels, shape=(3, 32, 32))
    fetch_model(tmp_path / "model", spec=ModelSpec(**{hub: str(own)}), task=task)
    output = exported(tmp_path / "model", "--weights-only")
    assert holding(output, "private", str(tmp_path)) == []
    assert holding(output / "native", "/m/cat") == [("config.json", "/m/cat")]


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.known_bad
def test_sigterm_leaves_nothing_and_the_retry_works(tmp_path, monkeypatch, exists):
    model = saved(tmp_path)
    if exists:
        (tmp_path / "out").mkdir()
    before = set(tmp_path.rglob("*"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pubdef.export.model.write_json", lambda *_: signal.raise_signal(signal.SIGTERM))
        exported(model, "--weights-only")
    assert set(tmp_path.rglob("*")) == before
    assert (exported(model, "--weights-only") / "export.json").exists()


def test_without_the_extra_the_rest_is_written(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    names = {file.name for file in exported(saved(tmp_path), onnx=True).iterdir()}
    assert names == {"export.json", "weights.safetensors", "model.pt2"} and "pubdef[onnx]" in caplog.text


def test_an_audit_of_the_export_gives_the_studys_figures(toy, tmp_path):
    pytest.importorskip("onnxruntime")
    images, model = toy / "validation.zarr", shutil.copytree(toy / "a", tmp_path / "a")
    stores = [attack_store(tmp_path / f"{name}.zarr", toy / name, images) for name in "ab"]
    study, output = scores_of(model, images, *stores), exported(model, onnx=True)
    assert study.accuracy(2) < study.accuracy(0)
    for name in ("onnx", "pt2"):
        audit = scores_of(fetched(tmp_path / name, images, file=f"{output}/model.{name}"), images, *stores)
        assert (audit.correct == study.correct).all()
        assert [cell.threat for cell in audit.cells] == ["clean", "white-box", "transfer"]


def test_a_network_that_cannot_be_traced(tmp_path):
    model = saved(tmp_path, "Branching")
    with pytest.raises(PubDefError, match="--weights-only"):
        exported(model)
    assert {file.name for file in exported(model, "--weights-only").iterdir()} == {
        "export.json",
        "weights.safetensors",
    }


@pytest.mark.known_bad
@pytest.mark.parametrize("form", ["model.onnx", "model.pt2", "weights.safetensors"])
def test_every_export_knows_what_the_model_was_trained_on(tmp_path, form):
    folder = saved(tmp_path)
    model = load_model(folder)
    model.learnt = frozenset({1, 2**64 - 1})
    save_single(model, folder, {})
    file = str(exported(folder, onnx=form == "model.onnx") / form)
    keys = {"file": file}
    if form == "weights.safetensors":
        keys = {
            "factory": f"{tmp_path}/nets.py:Net",
            "weights": file,
            "input_size": 8,
            "classes": ["c", "b", "a"],
        }
        keys |= {"mean": [0.4] * 3, "std": [0.2] * 3}
    fetch_model(tmp_path / "again", spec=ModelSpec(**keys), task=model.task)
    assert load_model(tmp_path / "again").learnt == model.learnt
