import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pubdef_core.attacks.queries import Oracle, geoda, hop_skip_jump, square
from pubdef_core.errors import PubDefError

EPSILON = 8 / 255
MINIMUM_NORM = pytest.mark.parametrize("attack", [hop_skip_jump, geoda])
EVERY = pytest.mark.parametrize(
    "attack", [pytest.param(partial(square, epsilon=EPSILON), id="square"), hop_skip_jump, geoda]
)


def problem(count=9, shape=(3, 12, 16)):
    """A linear model with smooth weights, and 8-bit images that it gets right."""
    generator = torch.Generator().manual_seed(0)
    weights = F.interpolate(torch.randn(4, shape[0], 4, 4, generator=generator), shape[1:], mode="bilinear")
    images = torch.randint(40, 216, (count, *shape), generator=generator) / 255
    model = nn.Sequential(nn.Flatten(), nn.utils.skip_init(nn.Linear, images[0].numel(), 4))
    model.load_state_dict({"1.weight": weights.flatten(1), "1.bias": -weights.sum((1, 2, 3)) / 2})
    return model.eval().requires_grad_(False), images, model(images).argmax(1)


def size(delta):
    return delta.abs().flatten(1).amax(1)


class Watched(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.seen = model, []

    def forward(self, x):
        self.seen.append(x.clone())
        return self.model(x)


def test_the_oracle_charges_each_image_and_refuses_an_overrun():
    model, images, labels = problem(3)
    watched, rows = Watched(model), torch.tensor([2, 0, 2])
    oracle = Oracle(watched, images, budget=2)
    assert torch.equal(oracle.decisions(images[rows], rows), labels[rows])
    with pytest.raises(RuntimeError, match="budget"):
        oracle.scores(images, torch.arange(3))
    assert oracle.spent.tolist() == [1, 0, 2] and len(watched.seen) == 1


def test_noise_is_fresh_for_every_query():
    grey, rows = torch.full((2, 1, 100, 100), 0.5), torch.arange(2)
    oracle = Oracle(nn.Flatten(), grey, budget=2, noise=0.02)
    noise = torch.cat([oracle.scores(grey, rows), oracle.scores(grey, rows)]) - 0.5
    torch.testing.assert_close(noise.cov() / 0.02**2, torch.eye(4), atol=0.05, rtol=0)


@EVERY
@pytest.mark.parametrize("bad", [{"queries": 0}, {"queries": 5, "noise": -1}])
def test_refuses_impossible_settings(attack, bad):
    with pytest.raises(PubDefError):
        attack(*problem(), **bad)


@EVERY
@pytest.mark.parametrize("queries", [1, 2, 25, 250])
@pytest.mark.parametrize(("count", "shape", "noise"), [(1, (1, 3, 20), 0), (9, (4, 11, 5), 0.02)])
def test_every_query_is_counted_and_within_the_budget(attack, queries, count, shape, noise):
    model, images, labels = problem(count, shape)
    watched = Watched(model)
    result = attack(watched, images, labels, queries=queries, noise=noise)
    seen = torch.cat(watched.seen)
    assert result.queries.sum() == len(seen) and result.queries.max() <= queries
    assert seen.min() >= 0 and seen.max() <= 1 and result.images.shape == images.shape


@EVERY
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_seed_alone_decides(attack, device):
    model, images, labels = (part.to(device) for part in problem())
    state, before = torch.get_rng_state(), images.clone()
    first, again, other = (attack(model, images, labels, queries=100, noise=0.01, seed=s) for s in (1, 1, 2))
    assert torch.equal(first.images, again.images) and not torch.equal(first.images, other.images)
    assert torch.equal(torch.get_rng_state(), state) and torch.equal(images, before)


@EVERY
def test_a_wrong_image_costs_one_query(attack):
    model, images, labels = problem()
    labels[0] = (labels[0] + 1) % 4
    result = attack(model, images, labels, queries=60)
    assert torch.equal(result.images[0], images[0]) and result.queries[0] == 1 and result.fooled[0]
    assert result.distance is None or result.distance[0] == 0


@pytest.mark.parametrize("levels", [0, 8, 60])
def test_square_stays_on_the_grid_and_within_epsilon(levels):
    model, images, labels = problem()
    result = square(model, images, labels, epsilon=levels / 255, queries=50)
    torch.testing.assert_close(result.images * 255, (result.images * 255).round(), atol=1e-4, rtol=0)
    assert (size(result.images - images) * 255).round().tolist() == [levels] * 9
    assert torch.equal(result.fooled, model(result.images).argmax(1) != labels)
    assert (result.queries[~result.fooled] == 50).all()


def test_square_is_as_strong_as_autoattacks():
    library = pytest.importorskip("pyautoattack.square")
    model, images, labels = problem(200)
    with torch.random.fork_rng(devices=[]):
        theirs = library.SquareAttack(model, n_queries=100, eps=EPSILON, device="cpu").perturb(images, labels)
    fooled = (model(theirs).argmax(1) != labels).sum()
    assert 40 < fooled < 190, "the problem tells attacks apart"
    assert square(model, images, labels, epsilon=EPSILON, queries=100).fooled.sum() >= 0.95 * fooled


@MINIMUM_NORM
def test_comes_near_a_linear_models_minimum_distance(attack):
    model, images, labels = problem(shape=(1, 8, 10))
    z, w = model(images), model[1].weight
    to_planes = (z.gather(1, labels[:, None]) - z) / (w[labels, None] - w).abs().sum(2)
    least = to_planes.scatter(1, labels[:, None], torch.inf).amin(1)
    result = attack(model, images, labels, queries=1000)
    assert (model(result.images).argmax(1) != labels).all()
    assert torch.equal(result.distance, size(result.images - images))
    assert (result.distance >= least - 1e-6).all() and (result.distance / least).median() < 1.5
    assert result.queries.min() > 980, "the budget is put to use"


@MINIMUM_NORM
def test_an_unbeatable_model_gives_infinity_and_the_clean_image(attack):
    _, images, _ = problem(2)
    result = attack(lambda x: torch.eye(3)[[0] * len(x)], images, torch.tensor([0, 0]), queries=20)
    assert result.distance.isinf().all() and not result.fooled.any() and torch.equal(result.images, images)


@MINIMUM_NORM
def test_starts_where_all_white_noise_gets_the_true_class(attack):
    def bright(x):
        return F.one_hot((x.mean((1, 2, 3)) > 0.7).long(), 2).float()

    assert attack(bright, torch.full((3, 1, 32, 32), 0.5), torch.zeros(3).long(), queries=80).fooled.all()


def test_hard_label_attacks_are_as_strong_as_foolboxs_hop_skip_jump():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        foolbox = pytest.importorskip("foolbox")
    model, images, labels = problem(24)
    watched = Watched(model).eval()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        reference = foolbox.attacks.HopSkipJumpAttack(constraint="linf", steps=3)
        theirs = reference.run(foolbox.PyTorchModel(watched, (0, 1), device="cpu"), images, labels)
    queries = sum(map(len, watched.seen)) // len(images)
    for attack in (hop_skip_jump, geoda):
        assert attack(model, images, labels, queries=queries).distance.mean() <= size(theirs - images).mean()
