import pytest
import torch

from pubdef_core.attacks.carlini_wagner import carlini_wagner


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("confidence", "distance"), [(0, 0.2), (1, 0.3)])
def test_the_median_voter_sets_the_distance(targeted, confidence, distance):
    """Three voters turn at 0.1, 0.2 and 0.45 from the image. The first is so loud that it sways the mean."""
    turns, slopes = torch.tensor([[0.6], [0.7], [0.95]]), torch.tensor([[200.0], [10.0], [10.0]])

    def voters(x):
        lead = slopes * (x.flatten() - turns)
        return torch.stack([torch.zeros_like(lead), lead, torch.full_like(lead, -100)], -1)

    x, labels = torch.full((1, 1, 1, 1), 0.5), torch.tensor([0])
    targets = labels + 1 if targeted else None
    found = carlini_wagner(
        voters, x, labels, targets=targets, confidence=confidence, steps=600, searches=4, learning_rate=0.05
    )
    assert voters(found).argmax(-1).flatten().tolist() == [1, 1, 0]
    assert float(found - x) == pytest.approx(distance, abs=0.005)
