"""How likely a model made of several is to be right, from its members' stored predictions."""

import numpy as np

from pubdef_core.models.card import Policy

TRIALS = 32
"""Seeded queries for each image, where the expectation has no closed form."""


def majority(ballots: np.ndarray) -> np.ndarray:
    """From (voter, sample) classes to the winners. A tie goes to the earliest voter among the tied."""
    support = np.stack([(ballots == row).sum(0) for row in ballots])
    return np.take_along_axis(ballots, support.argmax(0)[None], 0)[0]


def chance_of_correct(
    predicted: np.ndarray, labels: np.ndarray, policy: Policy, members: int, seed: int
) -> np.ndarray:
    """`predicted` is (voice, sample), with the same number of noise draws for each member in turn.

    A random member's figure is exact. A vote of drawn members, or of noisy ones, is estimated.
    """
    if policy.rule == "random":
        return np.mean(predicted == labels, 0)
    if not policy.is_random:
        return (majority(predicted) == labels).astype(float)
    rng, draws = np.random.default_rng(seed), len(predicted) // members
    shape, hits = (policy.draw or members, len(labels)), np.zeros(len(labels))
    for _ in range(TRIALS):
        seats = rng.integers(members, size=shape) if policy.draw else np.arange(members)[:, None]
        hits += (
            majority(np.take_along_axis(predicted, seats * draws + rng.integers(draws, size=shape), 0))
            == labels
        )
    return hits / TRIALS
