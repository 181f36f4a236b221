import copy
import json
import shutil
import socket
import zipfile
from importlib.util import find_spec

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from pubdef.inputs.hubs import huyvnphan
from pubdef.inputs.hubs.clip import ZeroShot
from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.folder import load_model
from pubdef.inputs.models.labels import DATASET_CLASSES
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.architectures.build import build_architecture
from workflow_scripts.fetch_model import fetch_model

CIFAR = Task(classes=DATASET_CLASSES["cifar10"], shape=(3, 32, 32))
X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CROWN = [0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]


def normalised(x, mean, std):
    return (x - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetch a model and open it again, with empty caches and no network."""
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))

    def run(task=CIFAR, into="model", **keys):
        (tmp_path / into).mkdir(exist_ok=True)
        fetch_model(tmp_path / into, spec=ModelSpec(**keys), task=task)
        return load_model(tmp_path / into)

    with torch.no_grad():
        yield run


def write_factory(folder, answer="x.mean((2, 3))"):
    folder.mkdir(exist_ok=True)
    source = (
        f"from torch import nn\nclass Net(nn.Module):\n    def forward(self, x):\n        return {answer}\n"
    )
    (folder / "blocks.py").write_text(source)
    (folder / "nets.py").write_text("from blocks import Net\ndef build():\n    return Net()\n")
    return f"{folder}/nets.py:build"


@pytest.mark.parametrize(
    ("name", "file", "statistics", "accuracy"),
    [
        ("resnet20", "resnet20-12fca82f.th", IMAGENET, 91.5),
        pytest.param("resnet32", "resnet32-d509ac18.th", IMAGENET, 92.8, marks=pytest.mark.slow),
        pytest.param("resnet56", "resnet56-4bfd9763.th", IMAGENET, 92.6, marks=pytest.mark.slow),
        ("resnet2b", "resnet2b.pth", CROWN, 70.3),
        ("resnet4b", "resnet4b.pth", CROWN, 77.1),
        ("cifar-small", "cifar_small_36px.pth", (IMAGENET[0], [0.225] * 3), 55.3),
    ],
)
def test_real_checkpoints(fetch, real_data, tmp_path, name, file, statistics, accuracy):
    keys = {"weights": str(real_data / "weights" / file), "mean": statistics[0], "std": statistics[1]}
    model = fetch(architecture=name, **keys)
    with np.load(real_data / "cifar10.npz") as data:
        x, y = torch.tensor(data["x_test"][:1000]).permute(0, 3, 1, 2) / 255, data["y_test"][:1000].ravel()
    predicted = torch.cat([model(batch).argmax(1) for batch in x.split(50)]).numpy()
    assert 100 * (predicted == y).mean() == pytest.approx(accuracy, abs=0.15)
    (tmp_path / "nets.py").write_text(
        "from pubdef_core.models.architectures.build import build_architecture\n"
        f"def build():\n    return build_architecture('{name}', (3, 32, 32), 10)\n"
    )
    torch.testing.assert_close(fetch(factory=f"{tmp_path}/nets.py:build", **keys)(X), model(X))


def test_factories_of_one_name_stay_apart_and_outlive_their_files(fetch, tmp_path):
    task = Task(classes=["r", "g", "b"], shape=(3, 32, 32))
    fetch(task, "first", factory=write_factory(tmp_path / "a"), mean=[0.5] * 3, std=[0.5] * 3)
    fetch(
        task, "second", factory=write_factory(tmp_path / "b", "-x.mean((2, 3)), x"), classes=["g", "b", "r"]
    )
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    first, second = (copy.deepcopy(load_model(tmp_path / name)) for name in ("first", "second"))
    assert not first(torch.full_like(X, 0.5)).any()
    torch.testing.assert_close(second(X), -X.mean((2, 3))[:, [2, 0, 1]])


def test_a_changed_module_changes_the_saved_model(fetch, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    cards = []
    for comment in ("# one", "# two"):
        (tmp_path / "my_flat_nets.py").write_text(f"from torch.nn import Flatten  {comment}")
        fetch(Task(classes=["r", "g", "b"], shape=(3, 1, 1)), factory="my_flat_nets:Flatten")
        cards.append(read_card(tmp_path / "model"))
    assert cards[0] != cards[1]


def test_clips_logits_stay_in_float32():
    model = ZeroShot(torch.nn.Flatten(), 100 * X.flatten(1))
    with torch.autocast("cpu", torch.bfloat16):
        reduced = model(X)
    assert reduced.equal(model(X))


def test_factory_in_an_installed_module(fetch):
    task = Task(classes=["a", "b", "c"], shape=(3, 1, 1))
    assert fetch(task, factory="torch.nn:Flatten")(X[..., :1, :1]).equal(X[..., 0, 0])


@pytest.mark.parametrize(
    ("answer", "keys", "message"),
    [
        ("x.mean((2, 3))", {}, "3 outputs and the data has 10"),
        ("x.view(2, 7)", {}, "input_size"),
        ("x", {}, r"shape \(2, classes\)"),
        ("x.flatten(1)[:, :10]", {"layer": "body"}, "no layer 'body'"),
        ("x", {"weights": "absent.pt"}, "no such file"),
    ],
)
def test_mistakes(fetch, tmp_path, answer, keys, message):
    with pytest.raises(PubDefError, match=message):
        fetch(factory=write_factory(tmp_path / "a", answer), **keys)


def test_a_checkpoint_with_more_classes_and_channels_than_the_data(fetch, tmp_path):
    network = build_architecture("resnet2b", (3, 32, 32), 10).eval()
    torch.save(network.state_dict(), tmp_path / "w.pt")
    keys = {"architecture": "resnet2b", "weights": str(tmp_path / "w.pt"), "classes": CIFAR.classes}
    model = fetch(Task(classes=["dog", "cat"], shape=(1, 32, 32)), **keys)
    torch.testing.assert_close(model(X[:, :1]), network(X[:, :1].expand(-1, 3, -1, -1))[:, [5, 3]])


def test_timm(fetch, tmp_path):
    network, saved = timm.create_model("test_resnet", num_classes=10).eval(), tmp_path / "saved"
    saved.mkdir()
    save_file(network.state_dict(), saved / "model.safetensors")
    config = {"input_size": [3, 32, 32], "mean": CROWN[0], "std": CROWN[1]}
    card = {"architecture": "test_resnet", "num_classes": 10, "label_names": CIFAR.classes[::-1]}
    (saved / "config.json").write_text(json.dumps(card | {"pretrained_cfg": config}))
    expected = network(normalised(X, *CROWN))
    torch.testing.assert_close(fetch(timm=str(saved))(X), expected.flip(1))
    own = {"weights": str(saved / "model.safetensors"), "input_size": 32, "mean": CROWN[0], "std": CROWN[1]}
    torch.testing.assert_close(fetch(timm="test_resnet", **own)(X), expected)
    raw = timm.create_model("test_resnet", num_classes=10).state_dict()
    torch.save({"state_dict": raw, "state_dict_ema": network.state_dict()}, tmp_path / "last.pth")
    own["weights"] = str(tmp_path / "last.pth")
    torch.testing.assert_close(fetch(timm="test_resnet", **own)(X), expected)
    assert "'state_dict_ema' was taken" in read_card(tmp_path / "model")["provenance"]["warnings"][0]


@pytest.mark.parametrize("side", [32, 64, 62])
def test_huggingface(fetch, tmp_path, side):
    import transformers

    labels = dict(enumerate(CIFAR.classes[::-1]))
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], id2label=labels)
    network = transformers.ResNetForImageClassification(config).eval()
    network.save_pretrained(tmp_path / "saved")
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": side}, crop_pct=0.8)
    processor.save_pretrained(tmp_path / "saved")
    model = fetch(huggingface=str(tmp_path / "saved"), layer="stages.0")
    assert model.config.layer == "model.resnet.encoder.stages.0"
    # Libraries round an odd margin differently, so the nearest crop can be a pixel off on each side.
    expected = {32: None, 64: (80, 80), 62: pytest.approx((77, 77), abs=2)}
    assert model.config.preprocessing.resize == expected[side]
    assert model.config.preprocessing.mean == list(processor.image_mean)
    torch.testing.assert_close(model(X), network(model.preprocess(X)).logits.flip(1))


def test_torch_hub_from_its_own_cache(fetch, tmp_path):
    hub = tmp_path / "torch" / "hub"
    for name in ("owner_zoo_main", "checkpoints"):
        (hub / name).mkdir(parents=True)
    (hub / "owner_zoo_main" / "hubconf.py").write_text(
        "import torch\ndef net(pretrained):\n"
        "    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10, bias=False))\n"
        "    if pretrained:\n"
        "        net.load_state_dict(torch.hub.load_state_dict_from_url('http://127.0.0.1/net.pt'))\n"
        "    return net\n"
    )
    torch.save({"1.weight": torch.eye(10, 3072)}, hub / "checkpoints" / "net.pt")
    fetch(torch_hub="owner/zoo:net")
    shutil.rmtree(hub)
    assert load_model(tmp_path / "model")(X).equal(X.flatten(1)[:, :10])
    assert len(read_card(tmp_path / "model")["provenance"]["sha256"]) == 64


def test_huyvnphan_from_its_archive(fetch, tmp_path):
    network = build_architecture("densenet121", (3, 32, 32), 10).eval()
    (tmp_path / "cache" / "huyvnphan").mkdir(parents=True)
    archive = tmp_path / "cache" / "huyvnphan" / "state_dicts.zip"
    with zipfile.ZipFile(archive, "w") as opened, opened.open("state_dicts/densenet121.pt", "w") as file:
        torch.save(network.state_dict(), file)
    torch.testing.assert_close(fetch(huyvnphan="densenet121")(X), network(normalised(X, *CROWN)))


@pytest.mark.slow
def test_the_released_wrn_normalises_twice(fetch, tmp_path):
    network = build_architecture("wrn-34-10", (3, 32, 32), 10).eval()
    state = {f"module.1.{key}": value for key, value in network.state_dict().items()}
    for name, values in zip(("mean", "std"), IMAGENET, strict=True):
        state[f"module.0.{name}"] = torch.tensor(values).view(1, 3, 1, 1)
    assert "module.1.layer.2.block.4.conv_1.weight" in state
    torch.save({"epoch": 1, "state_dict": state}, tmp_path / "best.pt")
    model = fetch(released="cifar10_wideresnet34-10_pubdef", weights=str(tmp_path / "best.pt"))
    twice = normalised(normalised(X, *IMAGENET), huyvnphan.MEAN, huyvnphan.STD)
    torch.testing.assert_close(model(X), network(twice))


@pytest.mark.slow
def test_clip(fetch, tmp_path):
    open_clip = pytest.importorskip("open_clip")
    from pubdef.inputs.hubs.clip import PROMPTS

    network = open_clip.create_model("RN50-quickgelu").eval()
    save_file(network.state_dict(), tmp_path / "clip.safetensors")
    task = Task(classes=["oak_tree", "cat"], shape=(3, 32, 32))
    model = fetch(task, clip="RN50", weights=str(tmp_path / "clip.safetensors"), layer="layer1")
    texts = open_clip.tokenize([prompt.format("oak tree") for prompt in PROMPTS])
    vector = network.encode_text(texts, normalize=True).mean(0)
    cosines = network.encode_image(model.preprocess(X), normalize=True) @ (vector / vector.norm())
    assert len(set(PROMPTS)) == 18 and model.preprocess(X).shape[-1] == 224
    torch.testing.assert_close(model(X)[:, 0], network.logit_scale.exp() * cosines)


@pytest.mark.slow
def test_robustbench_from_its_own_cache(fetch, tmp_path):
    if not find_spec("robustbench"):
        pytest.skip("needs the robustbench extra")
    from pubdef.inputs.hubs.robustbench import _zoo

    name = "cifar10/corruptions/Modas2021PRIMEResNet18"
    network, file = _zoo()[name]["model"]().eval(), tmp_path / "cache" / "robustbench" / f"{name}.pt"
    file.parent.mkdir(parents=True)
    torch.save(network.state_dict(), file)
    torch.testing.assert_close(fetch(robustbench="Modas2021PRIMEResNet18")(X), network(X))
    torch.save(dict(list(network.state_dict().items())[:-1]), file)
    with pytest.raises(PubDefError, match="lacks 1 weights"):
        fetch(robustbench=name)
    with pytest.raises(PubDefError, match="no such model"):
        fetch(robustbench="cifar10/Linf/Nobody")
