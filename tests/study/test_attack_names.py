"""What an attack's name stands for, and what it leaves to the study."""

import pytest

from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.threats import Linf


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PGD", {"method": "pgd"}),
        ("apgd-ce-decoy-least-likely", {"method": "apgd-ce", "decoy": "least-likely"}),
        ("di-target-random", {"method": "di", "target": "random"}),
        ("pgd-joint-runner-up", {"method": "pgd", "decoy": "runner-up", "decoy_weight": 0.5}),
        ("pgd-decoy-random-reversed", {"method": "blend", "of": {"pgd-decoy-random": -1}}),
        ("ti-shrunken", {"method": "blend", "of": {"ti": 0.5}}),
        ("ti-mixed", {"method": "blend", "of": {"ti": 1, "ti-decoy-runner-up": 1}, "combine": "pixels"}),
    ],
)
def test_a_name_stands_for_settings(name, settings):
    assert AttackSpec.model_validate(name).settings() == {"name": name.lower(), **settings}


@pytest.mark.parametrize(
    ("entry", "steps", "step_size", "passes"),
    [
        ("pgd", 10, 0.025, 10),
        ({"method": "pgd", "steps": 1000, "restarts": 2}, 1000, 0.001, 2000),
        ({"method": "admix", "epsilon": 0.2}, 10, 0.05, 150),
        ("na", 10, 0.025, 40),
        ("cw", 10_000, 0.01, 90_000),
        ("noise", None, None, 0),
    ],
)
def test_what_the_study_fills_in(entry, steps, step_size, passes):
    attack = AttackSpec.model_validate(entry).resolved(Linf(0.1), steps=10)
    assert (attack.steps, attack.step_size, attack.passes) == (steps, step_size, passes)
