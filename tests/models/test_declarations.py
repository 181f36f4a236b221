"""What a model's file, or the settings beside it, declare about its input is believed."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

from pubdef.inputs.data.pixels import fit
from pubdef.inputs.hubs import file as file_hub
from pubdef.inputs.models.fetch import fetched
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import PubDefError
from pubdef_core.data.task import Decoding, Task

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
TASK = Task(classes=["cat", "dog", "eel"], shape=(3, 12, 12))
ULTRALYTICS = {
    "author": "Ultralytics",
    "task": "classify",
    "imgsz": [8, 8],
    "names": {0: "eel", 1: "dog", 2: "cat"},
}


def onnx_file(file, notes=(), name="images", kind=onnx.TensorProto.FLOAT):
    """It takes images of any size, and answers with the mean of each channel."""
    make = onnx.helper
    nodes = [
        make.make_node("Cast", [name], ["floats"], to=onnx.TensorProto.FLOAT),
        make.make_node("ReduceMean", ["floats"], ["scores"], axes=[2, 3], keepdims=0),
    ]
    images = make.make_tensor_value_info(name, kind, ["batch", "channels", "height", "width"])
    scores = make.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", "channels"])
    graph = make.make_graph(nodes, "means", [images], [scores])
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    make.set_model_props(model, {key: str(value) for key, value in dict(notes).items()})
    onnx.save(model, file)
    return file


def saved(file, notes):
    if file.suffix == ".onnx":
        return onnx_file(file, notes)
    network, example = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), torch.rand(2, 3, 8, 8)
    extra = {"config.txt": json.dumps(notes)}
    if file.suffix == ".pt2":
        torch.export.save(torch.export.export(network, (example,)), file, extra_files=extra)
    else:
        torch.jit.trace(network, example).save(file, _extra_files=extra)
    return file


def published(file, task=TASK):
    return file_hub.load(ModelSpec(file=str(file)), task, file.with_name("published"))


def model_of(file, task=TASK, **keys):
    return fetched(ModelSpec(file=str(file), **keys), task, file.with_name("model"))[0]


@pytest.mark.parametrize("name", ["model.onnx", "model.torchscript", "model.pt2"])
def test_an_export_of_ultralytics_names_its_size_its_crop_and_its_classes(name, tmp_path):
    file = saved(tmp_path / name, ULTRALYTICS)
    config = model_of(file).config
    assert config.preprocessing.resize == (8, 8) and config.outputs == [2, 1, 0]
    assert published(file).decoding == Decoding(crop="centre", crop_share=1)


@pytest.mark.parametrize("name", ["model.onnx", "model.torchscript"])
@pytest.mark.parametrize("white", [1, 255])
def test_statistics_and_resizing_in_timms_words(name, white, tmp_path):
    notes = {"mean": [0.5 * white, 0.25 * white, 0], "std": 0.5 * white, "input_size": (3, 8, 10)}
    notes |= {"interpolation": "nearest", "crop_pct": 0.875, "channel_order": "BGR"}
    file = saved(tmp_path / name, notes)
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, *TASK.shape)
    torch.testing.assert_close(model_of(file)(red), torch.tensor([[-1, -0.5, 2]]))
    assert published(file).shape[1:] == (8, 10)
    assert published(file).decoding == Decoding(crop="centre", crop_share=0.875, interpolation="nearest")


def test_the_owners_keys_go_before_the_files(tmp_path):
    file = onnx_file(tmp_path / "model.onnx", {"mean": 0.5, "std": 0.5, "interpolation": "nearest"})
    assert model_of(file, mean=[0.1], std=[1]).config.preprocessing.mean == [0.1]
    (tmp_path / "own.py").write_text(
        "import numpy as np\ndef prepare(image):\n    return np.asarray(image)\n"
    )
    assert model_of(file, preprocess=f"{tmp_path}/own.py:prepare").config.preprocessing.mean == [0] * 3


def test_an_input_of_bytes_gets_grey_levels_whatever_statistics_are_noted(tmp_path):
    file = onnx_file(tmp_path / "model.onnx", {"mean": 0.5, "std": 0.5}, kind=onnx.TensorProto.UINT8)
    assert model_of(file)(torch.ones(1, *TASK.shape)).tolist() == [[255] * 3]


def test_the_pixel_format_gives_the_channels(tmp_path):
    file = onnx_file(tmp_path / "model.onnx", {"Image.BitmapPixelFormat": "Gray8"})
    assert published(file).shape[0] == 1


def test_linear_light_is_refused(tmp_path):
    with pytest.raises(PubDefError, match="ColorSpaceGamma is Linear"):
        model_of(onnx_file(tmp_path / "model.onnx", {"Image.ColorSpaceGamma": "Linear"}))


def test_a_note_that_is_not_understood_is_named_and_left_out(tmp_path, caplog):
    file = onnx_file(tmp_path / "model.onnx", {"mean": "imagenet", "std": 0.2})
    assert model_of(file).config.preprocessing.mean is None and "mean = 'imagenet'" in caplog.text


PROCESSORS = {
    "ViT": {"size": {"height": 16, "width": 16}},
    "ConvNext": {"size": {"shortest_edge": 16}, "crop_pct": 0.8},
    "CLIP": {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}},
    "DeiT": {"size": {"height": 20, "width": 20}, "crop_size": {"height": 16, "width": 16}},
    "MobileViT": {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}},
}


@pytest.mark.parametrize("family", PROCESSORS)
def test_an_onnx_export_of_transformers_sees_what_its_processor_gives(family, tmp_path):
    processor = getattr(transformers, f"{family}ImageProcessor")(**PROCESSORS[family])
    processor.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": ULTRALYTICS["names"]}))
    (tmp_path / "onnx").mkdir()
    file = onnx_file(tmp_path / "onnx/model.onnx", name="pixel_values")
    picture = np.random.default_rng(0).integers(0, 256, (10, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    wanted = processor(Image.fromarray(picture), return_tensors="pt")["pixel_values"]

    shape = (3, *published(file).shape[1:])
    pixels = fit(picture, task=shape, stored=shape, decoding=published(file).decoding)
    model = model_of(file, TASK.model_copy(update={"shape": shape}))
    torch.testing.assert_close(model.preprocess(torch.tensor(pixels)[None] / 255), wanted, rtol=0, atol=0.04)
    assert model.config.outputs == [2, 1, 0]


def test_settings_beside_another_kind_of_file_are_not_its_own(tmp_path):
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    assert model_of(onnx_file(tmp_path / "model.onnx")).config.preprocessing.settings() == {}
