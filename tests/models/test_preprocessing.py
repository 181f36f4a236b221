"""Our pixels and answers must be the owner's, on photographs that are not square."""

import json
import runpy

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from pubdef.export.model import export_model
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.transforms import Transform, transform_of
from pubdef.inputs.models.settings import ModelSpec
from pubdef.user_code import own_function
from pubdef_core import PubDefError, load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Decoding, Task
from workflow_scripts.describe_data import describe_data, unchanged_data
from workflow_scripts.fetch_model import fetch_model
from workflow_scripts.prepare_data import prepare_data

CLASSES = ["a", "b", "c"]
SQUARE, SHORT = {"height": 40, "width": 40}, {"shortest_edge": 46}
CROPPED = {"size": SHORT, "crop_size": SQUARE}
PROCESSORS = {
    "ViT": {"size": SQUARE},
    "MobileViT": CROPPED,
    "Levit": {"size": {"shortest_edge": 40}, "crop_size": SQUARE},
    "Perceiver": {"size": SQUARE, "crop_size": {"height": 46, "width": 46}},
    "ConvNext": {"size": {"shortest_edge": 40}, "crop_pct": 0.8},
    "Bit": CROPPED,
    "DeiT": {"size": {"height": 46, "width": 46}, "crop_size": SQUARE},
    "EfficientNet": {"size": SQUARE},
    "PoolFormer": {"size": {"shortest_edge": 40}, "crop_size": SQUARE},
    "Beit": {"size": {"height": 46, "width": 46}, "crop_size": SQUARE, "do_center_crop": True},
    "CLIP": CROPPED,
    "MobileNetV1": CROPPED,
    "MobileNetV2": CROPPED,
    "Siglip": {"size": SQUARE},
}
OWN = """
import numpy as np, torch
from PIL import ImageOps
from torch import nn
from torchvision import transforms as T

def colour():
    torch.manual_seed(0)
    pool = nn.AdaptiveAvgPool2d(4)
    return nn.Sequential(nn.Conv2d(3, 8, 5, 2), nn.Tanh(), pool, nn.Flatten(), nn.Linear(128, 3))

def mono():
    return nn.Sequential(nn.Conv2d(1, 8, 5, 2), *colour()[1:])

statistics = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
cropped = T.Compose([T.Resize(46), T.CenterCrop(40), T.ToTensor(), statistics])
oblong = T.Compose([T.Resize((32, 48), T.InterpolationMode.NEAREST), T.ToTensor()])
grey = T.Compose([T.Grayscale(), T.Resize((40, 40)), T.ToTensor(), T.Normalize([0.13], [0.31])])
grey_thrice = T.Compose([T.Grayscale(3), cropped])
in_floats = T.Compose([T.ToTensor(), T.Resize((40, 40)), statistics])

def caffe(image):
    return np.asarray(image.resize((40, 40)), np.float32)[None, ..., ::-1] - np.float32([104, 117, 123])

def letterbox(image):
    return {"pixel_values": T.ToTensor()(ImageOps.pad(image, (40, 40), color="grey")) * 2 - 1}
"""


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    root, boxes = tmp_path_factory.mktemp("photos"), [(0, 0, 299, 168), (40, 0, 241, 299), (0, 30, 280, 240)]
    for number, file in enumerate(sorted((real_data / "photos").rglob("*.jpg"))[:18]):
        (root / CLASSES[number % 3]).mkdir(exist_ok=True)
        Image.open(file).crop(boxes[number // 6]).save(root / CLASSES[number % 3] / file.name)
    return root


def from_transformers(folder, name):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], id2label=dict(enumerate(CLASSES)))
    network = transformers.ResNetForImageClassification(config).eval()
    processor = getattr(transformers, f"{name}ImageProcessor")(**PROCESSORS[name])
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return {"huggingface": str(folder)}


def from_timm(folder, mode):
    torch.manual_seed(0)
    config = {"input_size": (3, 40, 40), "crop_mode": mode, "crop_pct": 0.9, "interpolation": "bicubic"}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=config)
    timm.models.save_for_hf(network, folder, {"label_names": CLASSES}, safe_serialization=True)
    return {"timm": str(folder)}


def from_wrapped_timm(folder, saved_again):
    from_timm(folder / "timm", "center")
    config = json.loads((folder / "timm/config.json").read_bytes())
    (folder / "timm/config.json").write_text(json.dumps(config | {"model_args": {}}))  # As on the hub.
    if saved_again:
        transformers.AutoModelForImageClassification.from_pretrained(folder / "timm").save_pretrained(folder)
    return {"huggingface": str(folder if saved_again else folder / "timm")}


def by_hand(folder, name):
    (folder / "own.py").write_text(OWN)
    network = "mono" if name == "grey" else "colour"
    return {"factory": f"{folder}/own.py:{network}", "preprocess": f"{folder}/own.py:{name}"}


@torch.no_grad()
def owners_logits(keys, files, network=None):
    """With nothing of ours."""
    images = [Image.open(file).convert("RGB") for file in files]
    if folder := keys.get("huggingface"):
        pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
        return transformers.AutoModelForImageClassification.from_pretrained(folder)(**pixels).logits
    if folder := keys.get("timm"):
        network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return network(torch.stack(list(map(prepare, images))))
    file, name = keys["preprocess"].rsplit(":", 1)
    made = list(map(runpy.run_path(file)[name], images))
    made = [torch.from_numpy(one[0].copy()).permute(2, 0, 1) for one in made] if name == "caffe" else made
    return network(torch.stack([one["pixel_values"] if name == "letterbox" else one for one in made]))


def stored(folder, photos, spec, **keys):
    data = DataSpec(folder=photos, **keys)
    describe_data(folder, spec=data, owner=spec)
    task = Task.model_validate_json((folder / "task.json").read_bytes())
    prepare_data(folder / "test.zarr", spec=data, split="test", task=task, owner=spec)
    return ImageStore(folder / "test.zarr")


@pytest.mark.parametrize(
    ("make", "name"),
    [
        *((from_transformers, name) for name in PROCESSORS),
        *((from_timm, mode) for mode in ("center", "squash", "border")),
        *((from_wrapped_timm, again) for again in (False, True)),
        *(
            (by_hand, n)
            for n in ("cropped", "oblong", "grey", "grey_thrice", "in_floats", "caffe", "letterbox")
        ),
    ],
)
def test_our_answers_are_the_owners_on_every_image(photos, tmp_path, make, name):
    spec = ModelSpec(**(keys := make(tmp_path, name)))
    own = transform_of(spec, (168, 299))
    store = stored(tmp_path / "ours", photos, spec, image_size=own.size, channels=1 if own.grey else 3)
    (tmp_path / "model").mkdir()
    fetch_model(tmp_path / "model", spec=spec, task=store.task)
    model, files = load_model(tmp_path / "model"), [photos / file for file in store.attributes["files"]]
    ours, theirs = model(torch.from_numpy(store.read(0)) / 255), owners_logits(keys, files, model.network)
    assert ours.argmax(1).equal(theirs.argmax(1))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-3 if name == "in_floats" else 1e-4)
    if "factory" not in keys:
        export_model(tmp_path / "model", tmp_path / "out", program=False)
        native = {next(iter(keys)): str(tmp_path / "out/native")}
        torch.testing.assert_close(owners_logits(native, files), theirs)


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_the_keys_that_an_export_records_give_the_same_pixels(photos, tmp_path, mode):
    first = stored(tmp_path / "a", photos, ModelSpec(**from_timm(tmp_path, mode)), image_size=40)
    again = stored(tmp_path / "b", photos, None, image_size=40, **first.task.decoding.settings())
    assert first.attributes == again.attributes


def test_a_way_that_no_keys_describe_is_not_guessed(photos, tmp_path):
    spec = ModelSpec(**from_timm(tmp_path, "border"))
    assert stored(tmp_path / "a", photos, spec, image_size=40).task.decoding == Decoding(crop="own")
    with pytest.raises(PubDefError, match="'preprocess'"):
        stored(tmp_path / "b", photos, None, image_size=40, crop="own")
    with pytest.raises(PubDefError, match=r"data.image_size to \[40, 40\]"):
        stored(tmp_path / "c", photos, spec)


def test_a_timm_export_says_how_the_study_ran_the_model(photos, tmp_path):
    spec = ModelSpec(**from_timm(tmp_path, "center"), mean=[0.2] * 3, std=[0.3] * 3, input_size=32)
    store = stored(tmp_path / "ours", photos, spec, image_size=32)
    fetch_model(tmp_path / "model", spec=spec, task=store.task)
    export_model(tmp_path / "model", tmp_path / "out", program=False)
    files = [photos / file for file in store.attributes["files"]]
    ours = load_model(tmp_path / "model")(torch.from_numpy(store.read(0)) / 255)
    torch.testing.assert_close(owners_logits({"timm": tmp_path / "out/native"}, files), ours)


READS_ITS_CROP = """
import json, pathlib, numpy as np
BOX = json.loads(pathlib.Path(__file__).with_name("crop.json").read_text())

def prepare(image):
    return np.asarray(image.resize((16, 16)).crop(BOX).resize((8, 8))) / 255
"""


@pytest.mark.parametrize("kind", ["folder", "npz"])
def test_stored_images_expire_when_a_file_that_the_function_reads_changes(photos, tmp_path, kind):
    (tmp_path / "own.py").write_text(READS_ITS_CROP)
    (tmp_path / "crop.json").write_text("[0, 0, 10, 10]")
    images = np.random.default_rng(0).integers(256, size=(12, 20, 20, 3), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", x_test=images, y_test=np.arange(12) % 3)
    data = DataSpec(**{kind: photos if kind == "folder" else tmp_path / "images.npz"}, image_size=8)
    owner = ModelSpec(factory="nets:build", preprocess=f"{tmp_path}/own.py:prepare")
    folder, store = tmp_path / "data/task", tmp_path / "data/test.zarr"
    describe_data(folder, spec=data, owner=owner)
    task = Task.model_validate_json((folder / "task.json").read_bytes())
    prepare_data(store, spec=data, split="test", task=task, owner=owner)

    def unchanged_with(crop):
        (tmp_path / "crop.json").write_text(crop)
        own_function.cache_clear()
        return list(unchanged_data(folder, spec=data, owner=owner))

    assert unchanged_with("[0,0,10,10]") == [folder, store]
    assert unchanged_with("[6, 6, 16, 16]") == [folder]


def pixels(image):
    return np.asarray(image.resize((8, 8)), float)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: (pixels(image) - pixels(image).mean()) / (pixels(image).std() + 1), "above black"),
        (lambda image: (pixels(image) / 255) ** 2.2, "turns the colour"),
        (lambda image: pixels(image) - np.arange(64).reshape(8, 8, 1) * 3.3, "depends on"),
        (lambda image: pixels(image.rotate(np.random.uniform(0, 90))), "random"),
        (lambda image: None, "gives"),
        (lambda image: np.zeros((4, 8, 8)), r"shape \(4, 8, 8\)"),
    ],
)
def test_other_functions_are_refused(function, message):
    with pytest.raises(PubDefError, match=message):
        Transform(function, (12, 12))
