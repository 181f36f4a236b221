"""transformers renames its layers between releases, and a stored model must outlive that.

`transformers-5.0.tar.xz` holds three tiny models and their answers, as d32dd29 stored them with 5.0.0.
"""

import json
import tarfile
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pubdef.inputs.models import folder as model_folder
from pubdef.inputs.models.card import CARD, WEIGHTS, read_card
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import PubDefError, load_model
from pubdef_core.data.task import Task
from pubdef_core.provenance import file_digest
from workflow_scripts.fetch_model import fetch_model, is_unchanged

TASK = Task(classes=["a", "b", "c"], shape=(3, 8, 8))
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8, "patch_size": 4}


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("transformers-5.0.tar.xz")) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


def store_weights(folder, state):
    """As a card without the mark of published names has them."""
    save_file(state, folder / WEIGHTS)
    card = read_card(folder) | {"weights_sha256": file_digest(folder / WEIGHTS)}
    card.pop(model_folder.PUBLISHED_NAMES, None)
    (folder / CARD).write_text(json.dumps(card))


@pytest.mark.parametrize("name", ["vit", "backbone", "factory"])
@pytest.mark.known_bad
def test_a_model_stored_under_an_earlier_release_gives_the_same_answers(stored, name):
    answers, model = load_file(stored / "answers.safetensors"), load_model(stored / name)
    torch.testing.assert_close(model(answers["images"]), answers[name], rtol=1e-4, atol=1e-4)
    assert model.network.get_submodule(model.config.layer or "")
    model_folder.save_single(model, stored / name, {})
    torch.testing.assert_close(load_model(stored / name)(answers["images"]), model(answers["images"]))


def test_a_weight_that_is_missing_is_not_made_up(stored):
    state = load_file(stored / "vit" / WEIGHTS)
    store_weights(stored / "vit", {key: value for key, value in state.items() if "query.bias" not in key})
    with pytest.raises(PubDefError, match="Missing key"):
        load_model(stored / "vit")


def test_weights_are_stored_as_published_and_other_names_are_no_change(tmp_path):
    config = transformers.ViTConfig(intermediate_size=8, id2label=dict(enumerate(TASK.classes)), **SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "own")
    folder, spec = tmp_path / "model", ModelSpec(huggingface=str(tmp_path / "own"))
    folder.mkdir()
    fetch_model(folder, spec=spec, task=TASK)
    published = load_file(tmp_path / "own/model.safetensors")
    assert load_file(folder / WEIGHTS).keys() == {f"model.{key}" for key in published}

    in_memory, _ = model_folder.split_state(load_model(folder).network)
    store_weights(folder, in_memory)
    assert is_unchanged(folder, spec, TASK)
    store_weights(folder, {key: value + 1 for key, value in in_memory.items()})
    assert not is_unchanged(folder, spec, TASK)
