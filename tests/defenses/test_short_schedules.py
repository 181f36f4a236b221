import pytest
import torch

from pubdef.inputs.models.card import read_card
from pubdef.jobs.losses import loss_for
from pubdef.study.defenses import Training
from pubdef_core import load_model
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.optimiser import Muon, learning_rate, orthogonalise
from pubdef_core.models.architectures.airbench import Whitening
from tests.toys import config, grid_images, small_network, trained


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    left, _, right = torch.linalg.svd(grid_images(*shape), full_matrices=False)
    values = (left.T @ orthogonalise(left * torch.logspace(0, -1.3, 8) @ right) @ right.T).diag()
    assert values.min() > 0.6 and values.max() < 1.25


def test_muon_keeps_a_filters_norm_and_resumes_from_its_state():
    def stepped(network, optimiser, seeds):
        for seed in seeds:
            optimiser.zero_grad()
            network(grid_images(4, 3, 8, 8, seed=seed)).square().mean().backward()
            optimiser.step()
        return optimiser

    start, whole, resumed = (small_network() for _ in range(3))
    stepped(whole, Muon(list(whole.parameters()), 0.1), range(4))
    later = Muon(list(resumed.parameters()), 0.1)
    later.load_state_dict(stepped(resumed, Muon(list(resumed.parameters()), 0.1), range(2)).state_dict())
    stepped(resumed, later, range(2, 4))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(whole[0].weight.norm(), start[0].weight.norm())
    assert not torch.allclose(whole[0].weight, start[0].weight, atol=0.01)


def test_muon_learns_in_one_epoch(toy, tmp_path):
    recipe = {"method": "standard", "optimizer": "muon", "schedule": "linear", "epochs": 1, "batch_size": 8}
    assert read_card(trained(toy, tmp_path, recipe))["provenance"]["history"][-1]["clean"] > 90


def test_whitening_loses_nothing_of_a_patch():
    filters = Whitening(3).filters.flatten(1)
    torch.testing.assert_close(filters @ filters.T, torch.eye(12))


def test_the_linear_schedule_falls_to_zero():
    recipe = Training(schedule="linear", epochs=2, warmup=0, learning_rate=1)
    assert [learning_rate(recipe, step, 2) for step in range(4)] == [1, 0.75, 0.5, 0.25]


def test_label_smoothing_spreads_its_share_over_all_classes(toy):
    run = config(toy, {"method": "standard", "label_smoothing": 0.2})
    trainer = Trainer(loss_for(load_model(toy / "a"), run), torch.device("cpu"))
    batch = next(trainer.feed.epoch(0))
    targets = trainer.prepare(batch, torch.Generator())[1][:, 0]
    torch.testing.assert_close(targets, 0.05 + 0.8 * torch.eye(4)[batch.labels])
