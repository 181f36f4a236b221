from functools import partial

import pytest
import torch
from torch import nn

from pubdef_core.attacks.fast_copies import Compiled
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.threats import Linf
from tests.toys import grid_images, small_network


class Counting:
    """A backend that runs each graph as it is."""

    def __init__(self):
        self.graphs = 0
        self.runs = 0

    def __call__(self, graph, _):
        def run(*inputs):
            self.runs += 1
            return graph(*inputs)

        self.graphs += 1
        return run


@pytest.fixture
def backend(monkeypatch):
    counting = Counting()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting))
    torch.compiler.reset()
    yield counting
    torch.compiler.reset()


def test_batches_of_every_size_run_compiled_from_a_few_graphs(backend):
    images, labels = grid_images(29, 3, 8, 8), torch.arange(29) % 5
    plain, source = (Surrogate(small_network(), images, "float32") for _ in range(2))
    source._run = [source.meter.around(Compiled(source.members[0]))]
    attack = AttackSpec.model_validate("pgd").resolved(Linf(8 / 255), 2)
    for size in range(13, 30):
        before = backend.runs
        made, expected = (perturb(attack, one, images[:size], labels[:size], 0) for one in (source, plain))
        assert torch.equal(made.images, expected.images)
        assert backend.runs - before == 3  # The check and two steps.
    assert backend.graphs <= 3  # A CPU convolves in another way from 16 images on.
    assert source.meter.forward == source.meter.backward == plain.meter.backward == 2 * sum(range(13, 30))


def test_the_members_of_a_large_ensemble_all_run_compiled(backend):
    images = grid_images(2, 1, 2, 2).requires_grad_()
    for width in range(2, 12):
        network = nn.Sequential(nn.Flatten(), nn.Linear(4, width), nn.Linear(width, 3))
        before = backend.runs
        Compiled(InferenceCopy(network, images[:1].detach(), torch.float32))(images)
        assert backend.runs - before == 2
