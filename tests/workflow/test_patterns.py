"""Each rule's constraint matches its own outputs alone, and stays short."""

import random
import re
from itertools import product

import pytest

from pubdef_core.running.patterns import exactly

PATHS = [
    "".join(parts)
    for length in (1, 2, 3)
    for parts in product(("a", "a+b", "/a", "/0", ".zarr", "x"), repeat=length)
]


@pytest.mark.parametrize("count", [0, 1, 2, 10, 100, 250])
def test_a_pattern_matches_the_given_paths_and_no_other(count):
    chosen = random.Random(count).sample(PATHS, count)
    pattern = re.compile(f"logs/{exactly(chosen)}")
    assert {path for path in ["", *PATHS] if pattern.fullmatch(f"logs/{path}")} == set(chosen)


def test_a_grid_names_each_source_and_attack_once():
    pattern = exactly(
        f"attacks/test/source{row}/method{column}.zarr" for row in range(24) for column in range(11)
    )
    assert (pattern.count("source"), pattern.count("method")) == (24, 11)
