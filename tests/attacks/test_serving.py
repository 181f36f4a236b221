"""A target behind a resize and JPEG, and the attack that is made through them."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from pubdef.study.added_attacks import attack_through
from pubdef_core import PubDefError, attack, load_attack
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.models.serving import serve, through
from pubdef_core.models.settings import Serving
from tests import odd_models
from tests.toys import attack_store, fetched, grid_images, scores_of, store_of

PIXELS, LABELS = odd_models.data(60)


def by_pillow(pixels):
    Image.fromarray(pixels.transpose(1, 2, 0)).resize((4, 6), Image.BILINEAR).save(
        file := io.BytesIO(), "JPEG", quality=75
    )
    return np.asarray(Image.open(file).resize((8, 8), Image.BILINEAR)).transpose(2, 0, 1)


def test_a_target_is_scored_on_what_pillow_delivers(tmp_path):
    images = store_of(tmp_path / "test.zarr", PIXELS, LABELS, ["a", "b"])
    keys = {"factory": "tests.odd_models:plain", "serving": {"jpeg": 75, "resize": [6, 4]}}
    model = fetched(tmp_path / "model", images, **keys)
    own = attack_store(tmp_path / "own.zarr", model, images, white_box=True)
    scores = scores_of(model, images, own=own)
    delivered = np.stack([by_pillow(pixels) for pixels in load_attack(own)])
    assert np.array_equal(serve(load_attack(own)[:], Serving(**keys["serving"])), delivered)
    expected = odd_models.plain()(torch.from_numpy(delivered) / 255).argmax(1)
    assert scores.predicted(1)[0].tolist() == expected.tolist()
    assert scores.cells[1].stuck == 0 and scores.accuracy(1) < scores.accuracy(0) - 30


@pytest.mark.parametrize("shape", [(2, 1, 9, 7), (2, 3, 9, 7)])
@pytest.mark.parametrize("path", [Serving(jpeg=50), Serving(resize=5), Serving(jpeg=90, resize=12)])
def test_the_way_forward_is_exact_and_has_a_gradient(shape, path):
    x = grid_images(*shape).requires_grad_()
    served = through(x, path)
    assert served.equal(torch.from_numpy(serve((255 * x).detach().numpy(), path)) / 255)
    assert torch.autograd.grad(served.sum(), x)[0].min() > 0


@pytest.mark.parametrize("path", [Serving(jpeg=75), Serving(resize=4)])
def test_an_attack_through_the_path_does_more_harm_behind_it(path):
    model, x, y = odd_models.plain(), torch.from_numpy(PIXELS) / 255, torch.from_numpy(LABELS)
    unaware, adapted = (
        torch.nn.functional.cross_entropy(
            model(through(attack(model, x, y, epsilon=16 / 255, **keys), path)), y
        )
        for keys in ({}, {"through": path})
    )
    assert adapted > 1.1 * unaware


def test_the_entry_for_a_path():
    entry = attack_through(Serving(jpeg=75, resize=24))
    assert (entry.name, entry.method, entry.in_paper) == ("mpgd-resize-24x24-jpeg-75", "mpgd", False)
    assert AttackSpec.model_validate(entry.settings()) == entry
    with pytest.raises(PubDefError, match="gradient attack"):
        attack(odd_models.plain(), grid_images(1, 3, 8, 8), [0], "cw", through={"jpeg": 75})
