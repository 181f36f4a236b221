"""An audit scores the owner's model on the owner's pixels, or stops and says what to give it."""

import json
import re
import shlex
import shutil
import unicodedata
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import ExifTags, Image
from torch import nn
from torchvision import datasets
from torchvision import transforms as T

from pubdef.audit import make_study
from pubdef.audit.backbones import Sources
from pubdef.audit.study_file import as_text
from pubdef.cli import audit_options
from pubdef.inputs.models.checkpoints import load_state, read_state
from pubdef.inputs.models.labels import DATASET_CLASSES
from pubdef.plan.results import SUMMARY, plan_file
from pubdef_core import PubDefError, audit
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.models.architectures.build import build_architecture
from workflow_scripts.describe_data import describe_data
from workflow_scripts.fetch_model import fetch_model
from workflow_scripts.prepare_data import prepare_data
from workflow_scripts.score import score

CIFAR = DATASET_CLASSES["cifar10"]
SPANISH = "avión automóvil pájaro gato ciervo perro rana caballo barco camión".split()  # noqa: SIM905
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STATISTICS = "--mean 0.485 0.456 0.406 --std 0.229 0.224 0.225"
CENTRE = T.Compose([T.Resize(32), T.CenterCrop(32), T.ToTensor()])


def normalised(x):
    return (x - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


class Served(nn.Module):
    """The public ResNet-20 between what its owner put before and after it."""

    def __init__(self, network, before=None, after=None):
        super().__init__()
        self.network, self.before, self.after = network, before or normalised, after

    def forward(self, x):
        logits = self.network(self.before(x))
        return self.after(logits) if self.after else logits


@pytest.fixture(scope="module")
def cifar(real_data):
    network, file = (
        build_architecture("resnet20", (3, 32, 32), 10),
        real_data / "weights/resnet20-12fca82f.th",
    )
    load_state(network, read_state(file, False, None), file)
    with np.load(real_data / "cifar10.npz") as data:
        return network.eval().requires_grad_(False), data["x_test"][:100], data["y_test"][:100].ravel()


@pytest.fixture(autouse=True)
def no_sources(monkeypatch):
    monkeypatch.setattr(make_study, "_sources", lambda *_: Sources(defaults={"any": {"timm": "resnet18"}}))


def folder(images, labels, names=CIFAR, root="images", edit=lambda image, number: image, **options):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(root, names[label]).mkdir(parents=True, exist_ok=True)
        edit(Image.fromarray(image), number).save(Path(root, names[label], f"{number}.png"), **options)


def script(model, shape=(3, 32, 32)):
    """A program takes seconds to export and to load. Where the format does not matter, use `onnx_file`."""
    torch.export.save(
        torch.export.export(
            model.eval(), (torch.rand(2, *shape),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
        ),
        "model.pt2",
    )
    return "--file model.pt2"


def onnx_file(model, notes=(), shape=(3, 32, 32), **names):
    onnx = pytest.importorskip("onnx")
    example = (torch.rand(1, *shape),)
    torch.onnx.export(model.eval(), example, "model.onnx", input_names=["x"], dynamo=False, **names)
    onnx.helper.set_model_props(saved := onnx.load("model.onnx"), dict(notes))
    onnx.save(saved, "model.onnx")
    return "--file model.onnx"


def factory(real_data):
    Path("nets.py").write_text(
        "from pubdef_core.models.architectures.build import build_architecture\n"
        "def build():\n    return build_architecture('resnet20', (3, 32, 32), 10)\n"
    )
    return f"--factory nets.py:build --weights {real_data}/weights/resnet20-12fca82f.th"


def planned(options):
    audit_options.add_arguments(parser := ArgumentParser())
    args, file = parser.parse_args(["images", *shlex.split(options)]), Path("study.yaml").resolve()
    file.write_text(as_text(audit_options.study(audit_options.parse(args, harden=False), args), file))
    return plan_file(file)


def clean(options):
    """The accuracy that the audit's jobs measure."""
    study, out = planned(options).study, Path("out")
    shutil.rmtree(out, ignore_errors=True)
    describe_data(out, spec=study.data, owner=study.owner)
    task = Task.model_validate_json((out / "task.json").read_bytes())
    prepare_data(out / "test.zarr", spec=study.data, split="test", task=task, owner=study.owner)
    (out / "model").mkdir()
    fetch_model(out / "model", spec=study.owner, task=task)
    spec = study.owner if study.owner.predict else None
    score(
        out / "s.zarr", model=out / "model", images=out / "test.zarr", cells=[], seed=0, kept=out, spec=spec
    )
    return pytest.approx(Predictions(out / "s.zarr").accuracy(0))


def advice(options):
    """The options that the stop tells us to paste."""
    with pytest.raises(PubDefError, match="If that is how it is run") as stop:
        clean(options)
    return re.search(r"how it is run, add (.*)", str(stop.value))[1]


def owners(model, transform=None, root="images"):
    images, labels = zip(*datasets.ImageFolder(root, transform or T.ToTensor()), strict=True)
    return 100 * (model(torch.stack(images)).argmax(1).numpy() == labels).mean()


def cut_out(image, number):
    """The middle stays opaque. What lies around it is still there under the alpha channel."""
    mask = Image.new("L", image.size, 0)
    mask.paste(255, (10, 10, 22, 22))
    return Image.merge("RGBA", (*image.split(), mask)) if number % 3 == 0 else image


def widened(image, number):
    pad = (5, 12)[number % 2]
    return Image.fromarray(np.pad(np.asarray(image), ((0, 0), (pad, pad), (0, 0)), "reflect"))


def test_transparency_is_dropped_as_image_folder_does(cifar):
    folder(*cifar[1:], edit=cut_out)
    assert clean(script(model := Served(cifar[0]))) == owners(model) > 88


def test_an_owner_who_paints_transparency_is_told_so(cifar):
    def hidden(image, number):  # The same picture on white, and a dark one under the alpha channel.
        alpha = 255 - (levels := np.asarray(image, float)).min(2, keepdims=True).clip(max=254)
        return Image.fromarray(
            np.dstack([255 - (255 - levels) * 255 / alpha, alpha]).round().astype(np.uint8)
        )

    folder(*cifar[1:], edit=hidden)
    assert advice(onnx_file(Served(cifar[0]))) == "--background white"


def test_exif_turns_a_picture_only_on_request(cifar):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    folder(*cifar[1:], edit=lambda image, _: image.rotate(90), exif=exif)
    assert advice(options := onnx_file(Served(cifar[0]))) == "--upright"
    assert clean(f"{options} --upright").expected > 88


def test_names_sort_as_they_are_on_disk(cifar):
    names = [unicodedata.normalize("NFD", name) for name in [*SPANISH[:4], "ávila", *SPANISH[5:]]]
    folder(*cifar[1:], names)
    model = Served(cifar[0], after=lambda logits: logits[:, np.argsort(names).tolist()])
    assert clean(onnx_file(model)) == owners(model) > 88


def test_a_crop_is_named_and_then_is_the_owners(cifar):
    folder(*cifar[1:], edit=widened)
    options = f"{script(model := Served(cifar[0]))} --image-size 32"
    assert (more := advice(options)) == "--crop centre --crop-share 1"
    assert clean(f"{options} {more}") == owners(model, CENTRE) > 88


def test_a_size_is_found_for_a_network_that_takes_any(cifar, real_data):
    folder(cifar[1][:40], cifar[2][:40], edit=lambda image, number: image.resize((60 + number,) * 2))
    assert (
        advice(f"{factory(real_data)} {STATISTICS} --image-size 96 --classes {' '.join(CIFAR)}")
        == "--image-size 32"
    )


def test_onnx_metadata_is_believed(cifar, capsys):
    folder(*cifar[1:], edit=lambda image, _: image.resize((64, 64), Image.Resampling.NEAREST))
    backwards = Served(cifar[0], lambda x: normalised(x.flip(1) / 255), lambda y: y.flip(1))
    notes = {
        "Image.BitmapPixelFormat": "Bgr8",
        "Image.NominalPixelRange": "NominalRange_0_255",
        "names": str(dict(enumerate(CIFAR[::-1]))),
    }
    expected = owners(Served(cifar[0]), T.Compose([T.Resize(32), T.ToTensor()]))
    assert (
        clean(options := onnx_file(backwards, notes)) == expected == clean(f"{options} --mean 0 --std 1/255")
    )
    assert "100 test images of 32×32 pixels, at a budget of 8/255" in capsys.readouterr().err


@pytest.mark.parametrize("spelling", ["saved", "local-dir:saved"])
def test_a_timm_folder_sets_the_size_the_crop_and_the_budget(real_data, spelling):
    for file in sorted((real_data / "gtsrb").rglob("*.ppm"))[::5]:
        Path("images", str(len(file.read_bytes()) % 2)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("images", str(len(file.read_bytes()) % 2), f"{file.parent.name}-{file.name}"))
    config = {"input_size": (3, 64, 64), "crop_mode": "squash", "crop_pct": 1.0, "interpolation": "bicubic"}
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=config).eval()
    timm.models.save_for_hf(network, "saved", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert clean(f"--timm {spelling} --accuracy 0") == owners(network, transform)
    store = ImageStore(Path("out/test.zarr"))
    resized = Image.open(Path("images", store.attributes["files"][0])).resize(
        (64, 64), Image.Resampling.BICUBIC
    )
    assert (store.read(0)[0].transpose(1, 2, 0) == resized).all()
    assert plan_file(Path("study.yaml").resolve()).study.epsilon == 8 / 255


@pytest.mark.parametrize(
    ("after", "names", "choice"),
    [
        (lambda y: (-y, y), ["aux", "main"], None),
        (lambda y: (y[:, :4], y), ["output", "cls"], None),
        (lambda y: (y.argmax(1), y.softmax(1), y), ["label", "p", "z"], None),
        (lambda y: (-y, y), ["first", "second"], "second"),
    ],
)
def test_of_several_outputs_the_fitting_one_is_taken(cifar, after, names, choice):
    folder(*cifar[1:])
    options = onnx_file(Served(cifar[0], after=after), output_names=names)
    if choice:
        with pytest.raises(PubDefError, match=r"outputs first, second.*--model-output"):
            clean(options)
    assert clean(options + f" --model-output {choice}" * bool(choice)) == owners(Served(cifar[0]))


def test_missing_statistics_stop_the_audit_until_they_or_the_accuracy_are_given(cifar, real_data):
    folder(*cifar[1:])
    more = advice(options := factory(real_data))
    assert clean(f"{options} {more}").expected >= owners(Served(cifar[0])) - 2
    assert clean(f"{options} --accuracy {owners(cifar[0]):.1f}") == owners(cifar[0]) < 70
    assert advice(f"{options} --accuracy 92") == more
    with pytest.raises(PubDefError, match="not the stated 60%"):
        clean(f"{options} {STATISTICS} --accuracy 60")


@pytest.mark.parametrize("outputs", [[1, 0], [3, 1, 0, 2, 9, 8, 7, 4, 5, 6]])
def test_another_order_of_the_classes_is_named(cifar, outputs):
    kept = cifar[2] < len(outputs)
    folder(cifar[1][kept], cifar[2][kept])
    options = onnx_file(Served(cifar[0], after=lambda logits: logits[:, outputs]))
    assert (more := advice(options)) == f"--model-classes {' '.join(CIFAR[n] for n in outputs)}"
    assert clean(f"{options} {more}").expected > 88


def test_the_advice_for_a_keras_export_works(cifar):
    folder(*cifar[1:])
    keras = Served(cifar[0], lambda x: normalised(x.permute(0, 3, 1, 2) / 255))
    assert (more := advice(options := onnx_file(keras, shape=(32, 32, 3)))) == "--mean 0 --std 1/255"
    assert clean(f"{options} {more}") == owners(Served(cifar[0]))


def test_a_peft_adapter_is_named(cifar):
    folder(cifar[1][:20], cifar[2][:20])
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(PubDefError, match=r"peft adapter.*merge_and_unload"):
        clean("--huggingface lora")


def test_copies_of_training_images_are_counted_and_left_out(cifar, capsys):
    network, images, labels = cifar
    folder(images[:50], labels[:50], root="images/train")
    folder(images[:50], labels[:50], root="images/test")
    with pytest.raises(PubDefError, match="All 50 test images are copies"):
        clean(options := onnx_file(Served(network)))
    shutil.rmtree("images/test")
    folder(images[40:], labels[40:], root="images/test", compress_level=0)
    folder(images[50:], labels[50:], root="unseen")
    assert clean(options) == owners(Served(network), root="unseen")
    assert "Auditing 50 test images" in (said := capsys.readouterr().err) and "10 more are copies" in said
    assert "10 test image(s) are copies" in planned(options).jobs[SUMMARY]["facts"].notes[-1]


def test_a_function_is_checked_as_it_is_scored(cifar):
    folder(*cifar[1:])
    script(Served(cifar[0]))
    Path("client.py").write_text(
        f"import torch\nmodel = torch.export.load({str(Path('model.pt2').resolve())!r}).module()\n"
        "def predict(images):\n    return model(torch.tensor(images).permute(0, 3, 1, 2) / 255).roll(1, 1)\n"
    )
    with pytest.raises(PubDefError, match=r'set classes: \["truck", "airplane"'):
        clean("--predict client.py:predict")


def test_the_python_call_checks_too(cifar):
    images, labels = torch.from_numpy(cifar[1]).permute(0, 3, 1, 2) / 255, torch.from_numpy(cifar[2])
    with pytest.raises(PubDefError, match=r"(?s)statistics.*pass accuracy="):
        audit(cifar[0], images, labels)


@pytest.mark.parametrize("seed", range(3))
def test_a_correctly_described_model_is_not_stopped(real_data, seed):
    name, file, mean, std = [
        ("resnet2b", "resnet2b.pth", [0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]),
        ("cifar-small", "cifar_small_36px.pth", MEAN, [0.225] * 3),
        ("resnet20", "cifar10_resnet20_noise_strong.safetensors", [0] * 3, [1] * 3),
    ][seed]
    network = build_architecture(name, (3, 32, 32), 10)
    load_state(network, read_state(real_data / "weights" / file, False, None), file)
    with np.load(real_data / "cifar10.npz") as data:
        folder(data["x_test"][300 * seed :][:300], data["y_test"][300 * seed :][:300].ravel())
    model = Served(network.eval(), T.Normalize(mean, std))
    assert clean(
        f"{script(network)} --mean {' '.join(map(str, mean))} --std {' '.join(map(str, std))}"
    ) == owners(model)
