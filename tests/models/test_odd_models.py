"""A model that works in plain torch works here: as a target, as a source and through `attack`."""

import numpy as np
import pytest
import torch

from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.report.grid import grid_frame, summary_frame
from pubdef_core import PubDefError, attack, load_attack, load_model
from pubdef_core.attacks import attacker
from pubdef_core.models import predict
from pubdef_core.models.predict import RANDOM
from tests import odd_models
from tests.toys import attack_store, checked, fetched, scores_of, store_of, trained

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
WITH_GRADIENT = [
    *("one_logit", "one_flat_logit", "one_probability", "softmax", "named_output", "subtracting_in_place"),
    *("normalising_in_place", "viewing_channels", "squeezing", "one_image_at_a_time", "casting_to_half"),
    *("half_precision", "holding_a_lock", "traced", "loaded_script", "exported"),
]
WITHOUT = ["labels", "through_numpy", "answering_in_numpy", "without_gradient", "quantised", "Session"]
RANDOM_MODELS = ["dropping_out", "noisy_from_numpy"]
PIXELS, LABELS = odd_models.data(41)
X, Y, EPSILON = torch.from_numpy(PIXELS) / 255, torch.from_numpy(LABELS), 24 / 255


def fetch(name, folder, images, **keys):
    if name == "Session":
        pytest.importorskip("onnxruntime")
    return fetched(folder / name, images, factory=f"tests.odd_models:{name}", **keys)


def plain_answers(pixels):
    return odd_models.plain()(torch.from_numpy(pixels) / 255).argmax(1).numpy()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("odd") / "test.zarr", PIXELS, LABELS, ["a", "b"])


@pytest.fixture(scope="module")
def transfer(images):
    source = fetch("another", images.parent, images)
    store = attack_store(images.with_name("another.zarr"), source, images, epsilon=18 / 255)
    assert 0.15 < np.mean(plain_answers(load_attack(store)[:]) == LABELS) < 0.85
    return store


@pytest.mark.parametrize("name", [*WITH_GRADIENT, *WITHOUT])
def test_as_a_target(name, images, transfer, tmp_path):
    model = fetch(name, tmp_path, images)
    assert checked(model, images) == {"accuracy": 100, "images": 41, "published": None}
    own = attack_store(tmp_path / "own.zarr", model, images, white_box=True)
    scores = scores_of(model, images, transfer, own=own)
    differing = scores.predicted(1)[0] != plain_answers(load_attack(transfer)[:])
    assert differing.sum() <= (name == "quantised") and scores.cells[1].threat == "transfer"
    figures = [summary_frame({name: scores}).white_box[0], grid_frame({name: scores}).accuracy[1]]
    assert np.isnan(figures).all() if name in WITHOUT else max(figures) < 10
    assert not scores.attributes["warnings"]


@pytest.mark.parametrize("name", [*WITH_GRADIENT, *RANDOM_MODELS])
def test_as_a_source_and_through_attack(name, images, tmp_path):
    store = attack_store(tmp_path / "from.zarr", fetch(name, tmp_path, images), images)
    assert np.mean(plain_answers(load_attack(store)[:]) == LABELS) < 0.2
    model, given = getattr(odd_models, name)(), X.clone()
    for method, most in (("pgd", 0.2), ("na", 0.8)):
        attacked = attack(model, given, Y, method, EPSILON, 3)
        assert (odd_models.plain()(attacked).argmax(1) == Y).float().mean() < most
        assert given.equal(X) and (attacked - X).abs().max() < EPSILON + 1e-6


@pytest.mark.parametrize("name", WITHOUT)
def test_with_no_gradient_it_is_refused_as_a_source(name, images, tmp_path):
    model = fetch(name, tmp_path, images)
    with pytest.raises(PubDefError, match="has no gradient"):
        attack(getattr(odd_models, name)(), X, Y)
    with pytest.raises(PubDefError, match=f"'{name}' has no gradient"):
        attack_store(tmp_path / "train.zarr", model, images, split="train")
    store = attack_store(tmp_path / "odd.zarr", model, images)
    with pytest.raises(PubDefError, match="'odd' has no gradient"):
        scores_of(fetch("another", tmp_path, images), images, store)
    with pytest.raises(PubDefError, match=r"init: .* has no gradient"):
        run = {"images": images, "validation": images, "init": [model]}
        trained(tmp_path, tmp_path / "tuned", {"method": "standard"}, **run)


@pytest.mark.parametrize("name", ["one_logit", "subtracting_in_place", "traced"])
def test_it_can_be_fine_tuned(name, images, tmp_path):
    model = fetch(name, tmp_path, images)
    run = {"images": images, "validation": images, "init": [model]}
    tuned = trained(tmp_path, tmp_path / "tuned", {"method": "adversarial", "epochs": 1}, **run)
    assert not load_model(tuned)(X).allclose(load_model(model)(X))


@pytest.mark.parametrize("name", [*WITH_GRADIENT, *WITHOUT])
def test_a_predictor_takes_it_as_a_module_or_as_a_function(name):
    if name == "Session":
        pytest.importorskip("onnxruntime")
    model = getattr(odd_models, name)()
    assert (predictor_of(model, X)(PIXELS)[-1] == LABELS).all()
    if name not in ("half_precision", "one_image_at_a_time", "squeezing"):
        predictor = predictor_of(lambda x: model(x), X)
        assert (predictor(PIXELS)[-1] == LABELS).all() and not predictor.is_random


def test_a_model_built_for_the_callers_batch_size():
    model = odd_models.Odd(lambda network, x: network(x.view(41, 3, 8, 8)))
    assert (model(attack(model, X, Y, "pgd", EPSILON, 3)).argmax(1) == Y).float().mean() < 0.2


def test_a_quantised_checkpoint_is_loaded_and_kept(images, tmp_path):
    other = torch.ao.quantization.quantize_dynamic(odd_models.another(), {torch.nn.Linear})
    torch.save(other.state_dict(), tmp_path / "int8.pt")
    assert load_model(fetch("quantised", tmp_path, images, weights=f"{tmp_path}/int8.pt"))(X).equal(other(X))


@pytest.mark.parametrize("name", RANDOM_MODELS)
def test_a_random_model_gives_one_figure_for_each_seed_and_a_warning(name, images, transfer, tmp_path):
    model, seen = fetch(name, tmp_path, images), []
    for seed in (0, 0, 1):
        scores = scores_of(model, images, transfer, seed=seed)
        seen.append(scores.predicted(1).tolist())
    assert seen[0] == seen[1] != seen[2]
    assert scores.attributes["warnings"] == checked(model, images)["warnings"] == [RANDOM]
    assert attack(getattr(odd_models, name)(), X, Y).equal(attack(getattr(odd_models, name)(), X, Y))


def test_carlini_wagner_sees_the_logits_behind_a_softmax():
    options = {"method": "cw", "steps": 40, "searches": 4}
    models = odd_models.plain(), odd_models.softmax()
    on_logits, on_softmax = (attack(model, X[:8], Y[:8], **options) for model in models)
    assert (models[0](on_softmax).argmax(1) != Y[:8]).all()
    assert on_softmax.dist(X[:8]).item() == pytest.approx(on_logits.dist(X[:8]).item(), rel=0.02)


def test_a_logit_that_was_taken_for_a_probability_is_not_scored_as_one(images, tmp_path):
    with pytest.raises(PubDefError, match="answer: logits"):
        checked(fetch("one_logit", tmp_path, images, answer="probabilities"), images)


def test_channels_last_images_get_a_hint():
    with pytest.raises(PubDefError, match=r"\(8, 8, 3\).*permute\(0, 3, 1, 2\)"):
        attack(odd_models.plain(), X.permute(0, 2, 3, 1), Y)


def test_an_error_quotes_its_cause():
    with pytest.raises(PubDefError, match="ZeroDivisionError"):
        attack(odd_models.Odd(lambda network, x: 1 / 0), X, Y)


def test_a_block_too_large_for_memory_goes_in_pieces(images, transfer, tmp_path, monkeypatch):
    def to_float(pixels, device, convert=predict.to_float):
        if len(pixels) > 12:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return convert(pixels, device)

    monkeypatch.setattr(predict, "to_float", to_float)
    monkeypatch.setattr(attacker, "to_float", to_float)
    model = fetch("plain", tmp_path, images)
    scores = scores_of(model, images, attack_store(tmp_path / "own.zarr", model, images))
    assert scores.accuracy(0) == 100 and scores.accuracy(1) == scores.cells[1].source_accuracy < 10
