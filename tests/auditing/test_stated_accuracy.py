"""A stated accuracy that is missed stops the audit, which names the interpolation if that explains it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from pubdef.inputs.data.pixels import fit
from pubdef.jobs.setup_check import complaint
from pubdef_core import PubDefError, audit, load_model
from pubdef_core.data.task import Decoding
from tests import odd_models
from tests.auditing.test_clean_accuracy import advice, clean, folder, no_sources, onnx_file  # noqa: F401
from tests.toys import checked, fetched, store_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FACTORY = "--factory tests.odd_models:plain"


def photographs(scale=3, misleading=10):
    """200 files on which the owner's model gets 93.5% if it sees only the middle of each square of pixels.

    Around those middles, some hold a picture of the other class, which smoothing lets through.
    """
    pixels = odd_models.data(200, seed=1)[0]
    labels = odd_models.plain()(torch.from_numpy(pixels) / 255).argmax(1).numpy()
    around = pixels.copy()
    around[:misleading] = odd_models.data(200)[0][2 * np.arange(misleading) + 1 - labels[:misleading]]
    large = around.repeat(scale, 2).repeat(scale, 3)
    for row in range((scale - 1) // 2, scale // 2 + 1):
        for column in range((scale - 1) // 2, scale // 2 + 1):
            large[..., row::scale, column::scale] = pixels
    labels[-13:] ^= 1
    folder(large.transpose(0, 2, 3, 1), labels, ["a", "b"])


@pytest.mark.parametrize("size", ["--image-size 8", "--input-size 8", "in the file"])
def test_an_owner_who_shrinks_as_keras_does(size):
    photographs()
    options = f"{FACTORY} {size}" if "--" in size else onnx_file(odd_models.plain(), shape=odd_models.SHAPE)
    assert clean(f"{options} --accuracy 0") == 88.5
    more = advice(f"{options} --accuracy 93.5")
    assert more.endswith("--interpolation nearest")
    assert clean(f"{options} --accuracy 93.5 {more}") == 93.5


def test_a_gap_within_chance_is_named_if_an_interpolation_closes_it():
    photographs(misleading=7)
    assert advice(f"{FACTORY} --image-size 8 --accuracy 93.5") == "--interpolation nearest"
    assert clean(f"{FACTORY} --image-size 8 --accuracy 91") == 90


def test_a_clear_gain_needs_no_stated_accuracy():
    photographs(misleading=40)
    assert advice(f"{FACTORY} --image-size 8") == "--interpolation nearest"


def test_an_owner_who_shrinks_as_opencv_does():
    photographs(scale=6)
    assert clean(f"{FACTORY} --image-size 8 --accuracy 93.5 --interpolation bilinear-aliased") == 93.5


@pytest.mark.parametrize(("channels", "height", "width"), [(3, 8, 11), (1, 40, 50)])
def test_aliased_resizing_is_torchs_without_antialiasing(channels, height, width):
    picture = np.random.default_rng(0).integers(0, 256, (29, 37, channels), np.uint8)
    shape, decoding = (channels, height, width), Decoding(interpolation="bilinear-aliased")
    given = torch.from_numpy(picture).permute(2, 0, 1)[None].double()
    wanted = F.interpolate(given, (height, width), mode="bilinear")[0].numpy()
    assert np.abs(fit(picture, task=shape, stored=shape, decoding=decoding) - wanted).max() < 0.501


def test_a_model_that_resizes_stored_images_keeps_its_own_interpolation(tmp_path):
    Path("own.py").write_text(
        "import numpy as np\ndef prepare(image):\n    return np.asarray(image.resize((8, 8), 0)) / 255\n"
    )
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 24, 24), np.uint8)
    images = store_of(tmp_path / "test.zarr", pixels, np.arange(2), ["a", "b"])
    keys = {"factory": "tests.odd_models:plain", "preprocess": f"{tmp_path}/own.py:prepare"}
    seen = load_model(fetched(tmp_path / "model", images, **keys)).preprocess(torch.from_numpy(pixels) / 255)
    wanted = Image.fromarray(pixels[0].transpose(1, 2, 0)).resize((8, 8), Image.Resampling.NEAREST)
    assert ((255 * seen[0]).round().permute(1, 2, 0).numpy() == wanted).all()


@pytest.mark.parametrize(("measured", "stops"), [(88.5, True), (98.5, True), (89, False)])
def test_five_points_are_a_stop_on_few_images_too(measured, stops):
    assert bool(complaint(measured, 93.5, 100, 10, own=True)) is stops
    assert not complaint(measured, 93.5, 100, 10, own=True, is_final=False)


def test_the_first_of_more_images_may_miss_by_chance():
    pixels, labels = odd_models.data(320)
    labels[:96] ^= 1
    folder(pixels.transpose(0, 2, 3, 1), labels, ["a", "b"])
    assert clean(f"{FACTORY} --accuracy 75.5") == 70
    with pytest.raises(PubDefError, match=r"not the stated 75\.5%.*'interpolation'"):
        clean(f"{FACTORY} --accuracy 75.5 --test-size 300")


def test_the_python_call_measures_a_stated_accuracy_on_more_images():
    pixels, labels = odd_models.data(400)
    labels[:120] ^= 1
    with pytest.raises(PubDefError, match=r"70\.0% of 400 clean images right, and not the stated 75%"):
        audit(odd_models.plain(), torch.from_numpy(pixels) / 255, torch.from_numpy(labels), accuracy=75)


def test_an_accuracy_that_was_measured_in_batches_names_the_batch(tmp_path):
    images = store_of(tmp_path / "test.zarr", *odd_models.data(40, classes=4), list("abcd"))
    model = fetched(tmp_path / "model", images, factory="tests.served_models:no_running_statistics")
    with pytest.raises(PubDefError, match=r"not the stated 50%.*rest of the batch"):
        checked(model, images, 50)
