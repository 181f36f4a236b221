import numpy as np
import pytest

from pubdef.inputs.models.card import read_card
from tests.toys import store_of, trained


def arrows(root, *, pointing):
    """Class 0 is bright on top. The others are bright left and right, or else at the bottom and all over."""
    masks = np.zeros((3, 8, 8))
    masks[0, :4] = 1
    if pointing:
        masks[1, :, :4] = masks[2, :, 4:] = 1
    else:
        masks[1, 4:] = masks[2] = 1
    labels = np.arange(120) % 3
    images = 60 + 120 * masks[labels] + np.random.default_rng(0).normal(0, 15, (120, 8, 8))
    for split in ("train", "validation"):
        store_of(root / f"{split}.zarr", images.clip(0, 255).astype(np.uint8)[:, None], labels, list("abc"))


@pytest.mark.parametrize("pointing", [True, False])
def test_fine_tuning_mirrors_only_where_the_owners_model_keeps_its_answers(tmp_path, pointing):
    arrows(tmp_path, pointing=pointing)
    recipe = {"method": "standard", "epochs": 8, "augment": True, "shift": 0}
    owners = trained(tmp_path, tmp_path / "owners", recipe, check_flip=True)
    tuned = trained(tmp_path, tmp_path / "tuned", recipe, check_flip=True, init=[owners])
    first, second = (read_card(model)["provenance"] for model in (owners, tuned))
    assert first["course"]["flip"] is False and second["course"].get("flip", True) != pointing
    assert second["history"][-1]["clean"] == 100
