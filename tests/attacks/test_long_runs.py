"""Ensembles whose members take turns, runs that go on from a store, and images that are attacked once."""

import numpy as np
import torch

from pubdef.inputs.models.card import read_card
from pubdef_core import load_attack
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.settings import Policy
from pubdef_core.threats import Linf
from tests.toys import levels, linear_model
from workflow_scripts.generate_attack import generate_attack

LEVEL = 1 / 255


def spec(steps, **keys):
    named = AttackSpec(name="bilinear-dim", steps=steps, step_size=LEVEL, **keys)
    return named.resolved(Linf(8 * LEVEL), steps)


def test_each_step_asks_one_member_and_all_share_the_momentum():
    """Each member sees one row of pixels, and the first is a thousand times as steep."""
    weights = torch.zeros(2, 2, 1, 2, 3)
    weights[0, 1, 0, 0] = 1
    weights[1, 1, 0, 1] = -1e-3
    model = Ensemble([linear_model(weight) for weight in weights], Policy(rule="mean-logits"))
    x = torch.full((1, 1, 2, 3), 100 * LEVEL)
    attack = spec(4, alternate=True).model_copy(update={"method": "mpgd"})
    made = perturb(attack, Surrogate(model, x, "float32", attack), x, torch.tensor([0]), 0, start=x)
    assert levels(made.images, x).flatten().tolist() == [4, 4, 4, -3, -3, -3]


def stored(folder, toy, attack, limit=None, **inputs):
    request = Request(attack=attack, source="a+b", split="test", seed=0, precision="float32", limit=limit)
    models = [toy / "a", toy / "b"]
    generate_attack(folder, request=request, model=models, images=toy / "validation.zarr", **inputs)
    return load_attack(folder)


def test_a_longer_run_starts_where_the_shorter_ended(toy, tmp_path):
    short = stored(tmp_path / "short.zarr", toy, spec(5, alternate=True))
    longer = stored(tmp_path / "longer.zarr", toy, spec(2, alternate=True), parts=[short.path])
    assert np.abs(longer[:].astype(int) - short[:]).max() == 2
    assert np.abs(longer.delta.read_all()).max() == 7
    identities = [read_card(toy / name)["identities"][0] for name in "ab"]
    assert longer.attributes["source_identities"] == identities


def test_the_first_images_are_copied_and_the_rest_attacked(toy, tmp_path):
    first = stored(tmp_path / "first.zarr", toy, spec(1), limit=10)
    whole = stored(tmp_path / "whole.zarr", toy, spec(3), first=first.path)
    moved = np.abs(whole.delta.read_all()[0]).max((1, 2, 3))
    assert (whole[:10] == first[:]).all() and moved.tolist() == [1] * 10 + [3] * 54
