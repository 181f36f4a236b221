"""The passes that an attack is counted to make, and those that a plan expects of a function."""

import shutil

import numpy as np
import pytest

from pubdef.study.function_cost import expected_passes
from pubdef_core import load_attack
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.chunks import Chunked
from pubdef_core.threats import Linf
from tests.toys import attack_store, image_store, scores_of
from workflow_scripts.generate_attack import generate_attack

IDEAS = """
import copy

import torch


def sign_steps(model, images, labels, epsilon, steps=7, *, restarts=1):
    images.requires_grad_()
    for _ in range(steps * restarts):
        model(images).sum().backward()
    return images.detach() + epsilon * images.grad.sign()


def only_asks(model, images, labels, epsilon):
    with torch.no_grad():
        model(torch.cat([images] * 3).requires_grad_())
    return images


def jacobian(model, images, labels, epsilon):
    logits = model(images.requires_grad_())
    for column in logits.T:
        torch.autograd.grad(column.sum(), images, retain_graph=True)
    return images


def on_a_copy(model, images, labels, epsilon):
    return sign_steps(copy.deepcopy(model), images, labels, epsilon, 2)


def on_a_layer(model, images, labels, epsilon):
    heard = []
    layer = next(part for part in model.modules() if isinstance(part, torch.nn.Conv2d))
    with layer.register_forward_hook(lambda _, inputs, output: heard.append(output.clone())):
        model(images.requires_grad_())
    torch.autograd.grad(heard[0].sum(), images)
    return images


def functional(model, images, labels, epsilon):
    return images + epsilon * torch.func.grad(lambda x: model(x).sum())(images).sign()


def on_half(model, images, labels, epsilon):
    sign_steps(model, images[::2].clone(), labels, epsilon, 3)
    return images
"""


@pytest.fixture
def ideas(tmp_path):
    (tmp_path / "ideas.py").write_text(IDEAS)
    return tmp_path / "ideas.py"


def passes(store):
    return Chunked(store, "passes").read_all().mean((0, 1)).tolist()


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        ("sign_steps", {"steps": 1}, [1, 1]),
        ("sign_steps", {}, [7, 7]),
        ("only_asks", {}, [3, 0]),
        ("jacobian", {}, [1, 4]),
        ("on_a_copy", {}, [2, 2]),
        ("on_a_layer", {}, [1, 1]),
        ("functional", {}, [1, 1]),
        ("on_half", {}, [1.5, 1.5]),
    ],
)
def test_a_function_is_counted(toy, ideas, tmp_path, function, options, expected):
    attack = {"function": f"{ideas}:{function}", "options": options}
    assert passes(attack_store(tmp_path / "a.zarr", toy / "a", toy / "validation.zarr", attack)) == expected


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("pgd", [3, 3]),
        ("pgd-decoy-runner-up", [4, 3]),
        ("admix", [45, 45]),
        ("na", [33, 33]),
        ("feature", [4, 3]),
        ("noise", [0, 0]),
    ],
)
def test_a_built_in_attack_makes_the_backward_passes_that_are_planned(toy, tmp_path, attack, expected):
    assert passes(attack_store(tmp_path / "a.zarr", toy / "a", toy / "validation.zarr", attack)) == expected
    assert AttackSpec.model_validate(attack).resolved(Linf(0.1), 3).passes == expected[1]


def test_each_member_of_an_ensemble_counts(toy, tmp_path):
    request = Request(
        attack=AttackSpec(name="pgd").resolved(Linf(0.1), 3), source="a+b", split="test", seed=0
    )
    generate_attack(tmp_path, request=request, model=[toy / "a", toy / "b"], images=toy / "validation.zarr")
    assert passes(tmp_path) == [6, 6]


def test_a_blend_costs_what_its_parts_do_and_the_scores_say_so(toy, tmp_path):
    model = shutil.copytree(toy / "a", tmp_path / "a")
    images = toy / "validation.zarr"
    parts = [attack_store(tmp_path / f"{n}.zarr", model, images, n) for n in ("pgd", "pgd-decoy-runner-up")]
    blend = attack_store(tmp_path / "blend.zarr", model, images, "pgd-mixed", parts=parts)
    cell = scores_of(model, images, blend).cells[1]
    assert (cell.forward_passes, cell.backward_passes) == (7, 6)


def test_a_store_with_no_count_is_scored_and_built_on(toy, tmp_path):
    model = shutil.copytree(toy / "a", tmp_path / "a")
    images = toy / "validation.zarr"
    old = attack_store(tmp_path / "old.zarr", model, images)
    first = attack_store(tmp_path / "first.zarr", model, images, limit=10)
    for store in (old, first):
        shutil.rmtree(store / "passes")
    blend = attack_store(tmp_path / "blend.zarr", model, images, "pgd-shrunken", parts=[old])
    request = Request(attack=AttackSpec(name="pgd").resolved(Linf(0.1), 3), source="a", split="test", seed=0)
    generate_attack(tmp_path / "whole.zarr", request=request, model=model, images=images, first=first)
    assert np.array_equal(load_attack(tmp_path / "whole.zarr")[:10], load_attack(first)[:])
    cells = scores_of(model, images, old, blend, tmp_path / "whole.zarr").cells
    assert [cell.backward_passes for cell in cells[1:]] == [None] * 3


@pytest.mark.parametrize("has_older_shard", [False, True])
def test_shards_keep_their_count(toy, tmp_path, has_older_shard):
    images = image_store(tmp_path / "test.zarr", 600)
    request = Request(attack=AttackSpec(name="pgd").resolved(Linf(0.1), 2), source="a", split="test", seed=0)
    shared = {"request": request, "model": toy / "a", "images": images}
    shards = [tmp_path / "0", tmp_path / "1"]
    for number, shard in enumerate(shards):
        generate_attack(shard, shard=(number, 2), **shared)
    if has_older_shard:
        shutil.rmtree(shards[0] / "passes")
    generate_attack(tmp_path / "a.zarr", shards=shards, **shared)
    assert len(load_attack(tmp_path / "a.zarr")[:]) == 600
    if has_older_shard:
        assert not (tmp_path / "a.zarr/passes").exists()
    else:
        assert passes(tmp_path / "a.zarr") == [2, 2]


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        ("sign_steps", {"steps": 1}, 1),
        ("sign_steps", {"steps": 500, "restarts": 2}, 1000),
        ("sign_steps", {}, 7),
        ("sign_steps", {"steps": "many"}, 20),
        ("jacobian", {}, 20),
        ("absent", {}, 20),
    ],
)
def test_a_plan_goes_by_a_functions_steps(ideas, function, options, expected):
    assert expected_passes(AttackSpec(function=f"{ideas}:{function}", options=options)) == expected
