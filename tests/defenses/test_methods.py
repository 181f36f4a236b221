"""Each defense's mechanism at work."""

import json
from itertools import combinations, permutations

import pytest
import torch
import torch.nn.functional as F

from pubdef.jobs.losses import loss_for
from pubdef.locations import WORKFLOW
from pubdef.study.defenses import METHODS, Training
from pubdef_core import attack, load_attack, load_model
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.method import TrainingState
from pubdef_core.defenses.optimiser import learning_rate
from pubdef_core.defenses.pubdef import PubDef
from pubdef_core.defenses.registry import LOSSES
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.defenses.trs import input_gradient
from pubdef_core.devices import to_float
from tests.toys import attack_store, config, image_store, trained

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def validation(toy):
    store = ImageStore(toy / "validation.zarr")
    return to_float(store.read(0)), torch.from_numpy(store.labels)


def accuracy(model, images, labels):
    return (model(images).argmax(1) == labels).float().mean().item()


def stream(root, toy, source, **options):
    store = attack_store(root / f"{source}.zarr", toy / source, root / "train.zarr", split="train", **options)
    check = attack_store(
        root / f"{source}-check.zarr", toy / source, root / "validation.zarr", split="validation"
    )
    return StoredAttack(source=source, attack="pgd", weight=1, store=store, check=check)


def test_every_trained_method_has_a_loss():
    assert set(METHODS) - set(LOSSES) == {"custom", "pool", "pretrained"}


@pytest.mark.parametrize("images", [9, 1])
@pytest.mark.parametrize("method", [*LOSSES, "custom"])
def test_nine_images_at_batch_size_eight_and_a_single_image(toy, tmp_path, method, images):
    image_store(tmp_path / "train.zarr", images), image_store(tmp_path / "validation.zarr", images)
    stored_attacks = (
        [stream(tmp_path, toy, "a", copies=2, crop=True)] if "pubdef" in method or "adtrain" in method else []
    )
    fixed = {"a": toy / "a"} if method in ("frozen-trs", "ensemble-at") else {}
    recipe = {"method": method, "batch_size": 8, "epochs": 1, "augment": True, "cutmix": True}
    if method == "custom":
        stored_attacks = [stream(tmp_path, toy, "a")]
        recipe |= {"loss": f"{WORKFLOW}/examples/defense/ideas.py:consistency", "cutmix": False}
    model = load_model(
        trained(tmp_path, tmp_path / "model", recipe, stored_attacks=stored_attacks, fixed=fixed)
    )
    assert model(torch.rand(2, 1, 8, 8)).isfinite().all()
    assert len(getattr(model, "members", [model])) == (3 if method.startswith(("trs", "dverge")) else 1)


@pytest.mark.parametrize("method", ["standard", "adversarial"])
@pytest.mark.parametrize("frozen", [True, False])
def test_batch_norm_can_keep_its_statistics(toy, tmp_path, method, frozen):
    recipe = {"method": method, "architecture": "resnet-tiny", "epochs": 1, "freeze_batch_norm": frozen}
    state = load_model(trained(toy, tmp_path / "model", recipe)).state_dict()
    assert {bool(value.any()) for key, value in state.items() if key.endswith("running_mean")} == {not frozen}


def pubdef_loss(toy, losses, errors=None, weights=(1, 1, 1), **recipe):
    stored_attacks = [StoredAttack(source="a", attack="pgd", weight=weight, store=toy) for weight in weights]
    method = PubDef(
        torch.nn.Identity(), config(toy, {"method": "pubdef", **recipe}, stored_attacks=stored_attacks)
    )
    return method.attack_loss(torch.tensor(losses), torch.tensor(errors or losses)).item()


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"loss": "all"}, (3 + 3 + 2) / 3),
        ({"loss": "all", "weights": (2, 1, 1)}, (2 * 3 + 3 + 2) / 4),
        ({"loss": "top-k"}, (4 + 5) / 2),
        ({"loss": "top-k", "k": 2}, (4 + 3 + 5 + 2) / 4),
        ({"loss": "top-k", "per": "batch"}, 3),
        ({"loss": "DynamicLoss", "ema": 1}, (9 + 9 + 4) / 8),
        ({"loss": "dynamic-loss", "ema": 0.5}, (3.25 * 3 * 2 + 2.25 * 2) / 8.75),
        ({"loss": "dynamic-acc", "ema": 1, "errors": [[0.0, 0, 1], [0, 1, 1]]}, (0.5 * 3 + 2) / 1.5),
    ],
)
def test_pubdef_losses_by_hand(toy, recipe, expected):
    assert pubdef_loss(toy, [[1.0, 4, 3], [5, 2, 1]], **recipe) == pytest.approx(expected)


@pytest.mark.parametrize("recipe", [{}, {"per": "batch"}, {"loss": "top-k"}, {"loss": "dynamic-acc"}])
def test_pubdef_resists_the_attack_that_it_trained_on(toy, validation, recipe):
    stored_attacks, name = [stream(toy, toy, "a", copies=2)], "-".join(recipe.values())
    defended = load_model(
        trained(
            toy,
            toy / f"pubdef-{name}",
            {"method": "pubdef", "epochs": 4, **recipe},
            stored_attacks=stored_attacks,
        )
    )
    attacked = to_float(load_attack(stored_attacks[0].check)[:])
    assert (
        accuracy(defended, attacked, validation[1])
        > accuracy(load_model(toy / "b"), attacked, validation[1]) + 0.05
    )


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_adversarial_training_resists_a_white_box_attack(toy, validation, tmp_path, norm):
    recipe = {
        "method": "adversarial",
        "norm": norm,
        "epochs": 6,
        "attack_steps": 3,
        "epsilon": {"linf": 0.06, "l2": 0.4}[norm],
    }
    models = [load_model(trained(toy, tmp_path, recipe)), load_model(toy / "a")]
    robust, normal = (accuracy(m, attack(m, *validation, "pgd", 14 / 255), validation[1]) for m in models)
    assert robust > normal + 0.1


def mean_cosine(models, images, labels):
    gradients = [
        input_gradient(model, images, F.one_hot(labels).float(), trainable=False)[1] for model in models
    ]
    return torch.stack(
        [F.cosine_similarity(a, b, eps=1e-20).abs().mean() for a, b in combinations(gradients, 2)]
    ).mean()


@pytest.fixture(scope="module")
def independent(toy):
    recipe = {"method": "trs", "epochs": 4, "cosine_weight": 0, "smoothness_weight": 0, "smoothness_steps": 0}
    return trained(toy, toy / "independent", recipe)


def test_trs_lowers_the_members_gradient_cosine(toy, validation, independent, tmp_path):
    recipe = {"method": "trs", "epochs": 4, "cosine_weight": 10, "smoothness_steps": 1}
    trs, plain = load_model(trained(toy, tmp_path, recipe, init=[independent])), load_model(independent)
    assert mean_cosine(trs.members, *validation) < 0.6 * mean_cosine(plain.members, *validation)
    assert accuracy(trs, *validation) > 0.9


def test_dverge_lowers_transfer_between_members(toy, validation, independent, tmp_path):
    def surviving(folder):
        pairs = permutations(load_model(folder).members, 2)
        return sum(accuracy(b, attack(a, *validation, "mpgd", 20 / 255), validation[1]) for a, b in pairs) / 6

    recipe = {"epochs": 6, "distill_epsilon": 0.12, "distill_steps": 3, "layer_per": "batch"}
    dverge = trained(toy, tmp_path / "dverge", {"method": "dverge", **recipe}, init=[independent])
    longer = {"method": "trs", "epochs": 6, "cosine_weight": 0, "smoothness_weight": 0, "smoothness_steps": 0}
    assert surviving(dverge) > surviving(trained(toy, tmp_path / "longer", longer, init=[independent])) + 0.05


def test_frozen_trs_leaves_the_public_models_untouched(toy, validation):
    recipe = {"method": "frozen-trs", "smoothness_steps": 1, "learning_rate": 0.003}
    method = loss_for(load_model(toy / "b"), config(toy, recipe, fixed={"a": toy / "a"}))
    before = mean_cosine([method.model, method.fixed[0]], *validation)
    trainer = Trainer(method, CPU)
    trainer.epoch(0), trainer.epoch(1)
    torch.testing.assert_close(
        method.fixed[0].state_dict(), load_model(toy / "a").state_dict(), rtol=0, atol=0
    )
    assert not any(module.training for module in method.fixed[0].modules())
    assert mean_cosine([method.model.eval(), method.fixed[0]], *validation) < 0.7 * before


def test_the_checkpoint_is_the_best_on_validation_images(toy, tmp_path, monkeypatch):
    scores, seen = iter([10, 90, 50]), []

    def validate(self, *_):
        seen.append(self.model.network[0].weight.detach().clone())
        return {"score": next(scores)}

    monkeypatch.setattr(LOSSES["standard"], "validate", validate)
    trained(toy, tmp_path, {"method": "standard", "epochs": 3})
    assert torch.equal(load_model(tmp_path).network[0].weight, seen[1]) and not torch.equal(seen[1], seen[2])
    assert [
        epoch["score"] for epoch in json.loads((tmp_path / "model.json").read_text())["provenance"]["history"]
    ] == [10, 90, 50]


@pytest.mark.parametrize(("keys", "white"), [({}, 2.2), ({"mean": 0.5, "std": 1}, 0.5), ({"mean": 0}, 4)])
def test_a_fresh_network_keeps_the_scale_of_its_pixels(toy, validation, tmp_path, keys, white):
    model = load_model(trained(toy, tmp_path / "model", {"method": "standard", "epochs": 1} | keys))
    assert model.preprocess(torch.ones_like(validation[0])).unique().tolist() == pytest.approx([white])


def test_fine_tuning_starts_from_the_given_weights_and_leaves_their_file_alone(toy, tmp_path):
    before = (toy / "a" / "weights.safetensors").read_bytes()
    tuned = load_model(
        trained(toy, tmp_path, {"method": "standard", "learning_rate": 1e-6}, init=[toy / "a"])
    )
    torch.testing.assert_close(
        tuned.network[0].weight, load_model(toy / "a").network[0].weight, atol=1e-4, rtol=0
    )
    assert (toy / "a" / "weights.safetensors").read_bytes() == before


def test_large_images_train_from_crops_of_a_larger_store(tmp_path):
    shape = (3, 70, 70)
    (
        image_store(tmp_path / "train.zarr", 8, shape=shape, training=True),
        image_store(tmp_path / "validation.zarr", 4, shape=shape),
    )
    trained(tmp_path, tmp_path / "a", {"method": "standard", "epochs": 1})
    stored_attacks = [stream(tmp_path, tmp_path, "a", steps=1)]
    model = load_model(
        trained(
            tmp_path,
            tmp_path / "b",
            {"method": "pubdef", "epochs": 1, "augment": True, "jitter": 0.1},
            stored_attacks=stored_attacks,
        )
    )
    assert load_attack(stored_attacks[0].store)[0].shape == shape and model(torch.rand(1, *shape)).shape == (
        1,
        4,
    )


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [1, 0.8536, 0.5, 0.1464]),
        ("epoch-cosine", [1, 1, 0.5, 0.5]),
        ("step", [1, 1, 0.1, 0.01]),
        ("constant", [1] * 4),
    ],
)
def test_schedules(schedule, expected):
    recipe = Training(schedule=schedule, learning_rate=1, epochs=2, warmup=0)
    assert [learning_rate(recipe, step, 2) for step in range(4)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("progress", "levels"), [(0.1, 0), (0.4, 4), (0.9, 8)])
def test_the_white_box_step_is_held_at_zero_and_then_ramped(toy, tmp_path, progress, levels):
    image_store(tmp_path / "train.zarr", 8), image_store(tmp_path / "validation.zarr", 8)
    recipe, seen = {"method": "pubdef-at", "ramp": [0.2, 0.6]}, []
    settings = config(tmp_path, recipe, stored_attacks=[stream(tmp_path, toy, "a")]).model_copy(
        update={"epsilon": 8 / 255}
    )
    method = loss_for(load_model(toy / "a"), settings)
    method.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    grey = torch.full((2, 1, 2, 8, 8), 128 / 255)
    method(grey, torch.eye(4)[:2, None], TrainingState(progress, torch.Generator(), 0))
    attacked, clean = seen[-1].chunk(2)
    assert 255 * (attacked - clean).abs().max().item() == pytest.approx(levels, abs=1e-3)
