"""A model is scored as it is served, and is attacked and trained on its logits."""

import shutil

import numpy as np
import pytest
import torch
import torchvision

from pubdef.export.model import export_model
from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef_core import PubDefError, attack, load_attack, load_model
from pubdef_core.data.task import Task
from pubdef_core.models.batches import ALONE
from pubdef_core.models.classifier import ModelConfig, SingleModel
from pubdef_core.models.convention import discover
from tests import odd_models, served_models
from tests.toys import attack_store, checked, fetched, scores_of, store_of, trained

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
PIXELS, LABELS = odd_models.data(40, classes=4)
X, Y = torch.from_numpy(PIXELS) / 255, torch.from_numpy(LABELS)
LAST_LAYERS = [
    *("softmax", "softmax_layer", "softmax_of_logarithms", "percent", "scripted_softmax", "sigmoids"),
    *("sigmoids_with_a_temperature", "sigmoids_before_an_auxiliary_head", "sigmoids_reordered"),
    *("traced_sigmoids", "exported_sigmoids"),
]
TRAIN_MODES = [
    *("softmax_when_served", "softmax_and_logits_when_served", "softmax_when_served_and_dropout"),
    *("auxiliary_logits", "dictionary_in_training", "two_heads_averaged", "temperature_when_served"),
    "labels_in_training",
]
BATCHES = [
    *("no_running_statistics", "traced_in_train_mode", "scaled_by_the_batch"),
    *("squeezing_with_no_running_statistics", "labels_with_no_running_statistics"),
]


def fetch(name, folder, images, **keys):
    return fetched(folder / name, images, factory=f"tests.served_models:{name}", **keys)


def hardened(model, images):
    run = {"images": images, "validation": images, "init": [model]}
    recipe = {"method": "adversarial", "epochs": 1, "attack_steps": 2}
    return trained(model.parent, model.parent / "hardened", recipe, **run)


def white_box(model, images):
    """An attack's seed derives from the model's name, so all get the same one."""
    copy = shutil.copytree(model, model.with_name("target"))
    return load_attack(attack_store(copy.with_suffix(".zarr"), copy, images, white_box=True))[:]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("served") / "test.zarr", PIXELS, LABELS, list("abcd"))


@pytest.fixture(scope="module")
def two_classes(images):
    return store_of(images.with_name("two.zarr"), *odd_models.data(40), ["a", "b"])


@pytest.fixture(scope="module")
def plain(images):
    """The white-box images of the model that gives logits, and its logits once it is hardened."""
    model = fetch("logits", images.parent, images)
    assert "convention" not in read_card(model)["blueprint"]
    return white_box(model, images), load_model(hardened(model, images))(X)


@pytest.mark.parametrize("name", LAST_LAYERS)
def test_the_white_box_is_that_of_the_logits(name, images, plain, tmp_path):
    model = fetch(name, tmp_path, images)
    torch.testing.assert_close(load_model(model)(X), served_models.logits()(X))
    assert (white_box(model, images) == plain[0]).mean() > 0.99


@pytest.mark.parametrize("name", ["softmax", "sigmoids", "traced_sigmoids"])
def test_so_is_the_attack_from_python(name):
    attacked = attack(getattr(served_models, name)(), X, Y, "pgd", 24 / 255, 3, precision="float32")
    wanted = attack(served_models.logits(), X, Y, "pgd", 24 / 255, 3, precision="float32")
    assert (attacked == wanted).float().mean() > 0.99


@pytest.mark.parametrize("name", ["one_sigmoid", "one_sigmoid_as_two", "half_of_a_softmax"])
def test_two_classes_keep_their_margin(name, two_classes, tmp_path):
    x = torch.from_numpy(odd_models.data(40)[0]) / 255
    margin = served_models.one_logit()(x)
    assert margin.max() > 20
    torch.testing.assert_close(load_model(fetch(name, tmp_path, two_classes))(x).diff(dim=1), margin)


def test_a_sigmoid_that_cannot_be_seen_is_inverted(images, tmp_path):
    logits = load_model(fetch("sigmoids_by_hand", tmp_path, images))(X)
    torch.testing.assert_close(logits, served_models.logits()(X) / 32, rtol=0.01, atol=0.01)


def test_scoring_keeps_the_ties_of_the_served_answer():
    model = odd_models.Odd(lambda network, x: (network(x) + 60).sigmoid(), served_models.confident())
    served = model(X).argmax(1).numpy()
    assert (served != LABELS).any() and (predictor_of(model, X)(PIXELS)[-1] == served).all()


@pytest.mark.parametrize("name", [*TRAIN_MODES, "sigmoids", "scripted_softmax"])
def test_it_is_hardened_as_the_same_weights_with_a_plain_head(name, images, plain, tmp_path):
    model = hardened(fetch(name, tmp_path, images), images)
    torch.testing.assert_close(load_model(model)(X), plain[1], rtol=1e-3, atol=1e-2)


def test_dropout_that_is_a_function_call_stays_on_in_training(images, tmp_path):
    model = load_model(fetch("dropout_as_a_call", tmp_path, images)).train()
    assert all(part.training for part in model.modules())


def test_googlenet_trains_its_main_head_with_its_batch_norm_and_dropout():
    network = torchvision.models.GoogLeNet(num_classes=2, init_weights=False)
    task = Task(classes=["a", "b"], shape=(3, 32, 32))
    model = SingleModel(network, ModelConfig(hub="factory", options={}, task=task)).train()
    assert model(torch.rand(2, *task.shape)).shape == (2, 2)
    assert network.conv1.bn.training and network.dropout.training


def one_at_a_time(name):
    model = getattr(served_models, name)().eval()
    answers = torch.cat([model(image[None]).reshape(1, -1) for image in X]).detach()
    return answers[:, 0] if name.startswith("labels") else answers


@pytest.mark.parametrize("name", BATCHES)
def test_an_answer_that_depends_on_the_batch_is_given_alone(name, images, tmp_path):
    model, alone = fetch(name, tmp_path, images), one_at_a_time(name)
    if alone.ndim == 2:
        torch.testing.assert_close(load_model(model)(X), alone, rtol=1e-3, atol=1e-2)
        alone = alone.argmax(1)
    scores = scores_of(model, images)
    assert scores.predicted(0)[0].tolist() == alone.tolist()
    assert scores.attributes["warnings"] == checked(model, images, 0)["warnings"] == [ALONE]


@pytest.mark.parametrize("is_module", [True, False])
def test_so_is_that_of_a_model_in_memory(is_module):
    # Each image is brighter or darker than the last, which only the statistics of a batch preserve.
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(3, track_running_stats=False), torch.nn.ReLU())
    model = odd_models.Odd(lambda network, x: network(x).mean((2, 3))[:, :1] - 0.7, network)
    pixels = (PIXELS // 4 + 150 * (LABELS % 2)[:, None, None, None]).astype(np.uint8)
    assert (model(torch.from_numpy(pixels) / 255)[:, 0] > 0).tolist() == (LABELS % 2 == 1).tolist()
    predictor = predictor_of(model if is_module else lambda x: model(x), X)
    assert not predictor(pixels).any() and predictor.warnings == [ALONE]


def test_dropout_neither_hides_a_batch_nor_passes_for_one():
    assert discover(served_models.centred_by_the_batch_with_dropout(), X).alone
    assert discover(odd_models.dropping_out(), X) is None
    rng = np.random.default_rng(0)
    unseeded = odd_models.Odd(lambda network, x: network(x * rng.uniform(0.2, 1)))
    assert discover(unseeded, X) is None


@pytest.mark.parametrize("name", ["softmax_over_the_batch", "normalised_over_the_batch"])
def test_a_model_with_no_answer_for_one_image_stops(name, images, tmp_path):
    with pytest.raises(PubDefError, match=r"rest of the batch.*cannot be served"):
        fetch(name, tmp_path, images)


def test_one_image_at_a_time_leaves_the_running_statistics_alone(images, tmp_path):
    model = fetch("scaled_by_the_batch", tmp_path, images)
    before, after = (load_model(folder).network.network[1] for folder in (model, hardened(model, images)))
    assert after.running_var.equal(before.running_var) and not after.weight.equal(before.weight)


def program(model, *, onnx=False):
    export_model(model, model.with_name("out"), onnx=onnx)
    return torch.export.load(model.with_name("out") / "model.pt2").module()


@pytest.mark.parametrize("name", ["softmax_when_served", "sigmoids", "log_softmax", "percent"])
def test_an_export_answers_as_its_owners_network(name, images, tmp_path):
    model = hardened(fetch(name, tmp_path, images, classes=list("abcd")), images)
    torch.testing.assert_close(program(model)(X), load_model(model).network(X))


@pytest.mark.parametrize("classes", [["a", "b"], ["b", "a"]])
@pytest.mark.parametrize("name", ["one_logit", "one_sigmoid"])
def test_a_single_output_stays_single_and_is_the_second_classs(name, classes, two_classes, tmp_path):
    margin = served_models.one_logit()(X) * (1 if classes[1] == "b" else -1)
    answer = program(fetch(name, tmp_path, two_classes, classes=classes))(X)
    torch.testing.assert_close(answer, margin if name == "one_logit" else margin.sigmoid())


def test_a_softmax_over_more_classes_is_exported_over_the_datas(two_classes, tmp_path):
    answer = program(fetch("softmax", tmp_path, two_classes, classes=list("bacd")))(X[Y < 2])
    torch.testing.assert_close(answer, served_models.logits()(X[Y < 2])[:, [1, 0]].softmax(1))


def test_an_export_in_another_order_can_be_attacked_again(images, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    program(fetch("sigmoids", tmp_path, images, classes=list("dcba")), onnx=True)
    logits = served_models.logits()(X).flip(1).detach()
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    (answer,) = session.run(["probabilities"], {"images": X.numpy()})
    np.testing.assert_allclose(answer, logits.sigmoid(), atol=1e-4)
    again = load_model(fetched(tmp_path / "again", images, file=str(tmp_path / "out/model.pt2")))
    torch.testing.assert_close(again(X[:1]).amax(1), logits[:1].amax(1))


def test_a_model_that_is_run_alone_is_exported_for_one_image(images, tmp_path):
    exported = program(fetch("no_running_statistics", tmp_path, images))
    torch.testing.assert_close(exported(X[:1]), one_at_a_time("no_running_statistics")[:1])
    assert "(1, 3, 8, 8)" in (tmp_path / "out/export.json").read_text()
