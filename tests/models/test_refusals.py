"""The ways in which a model refuses, each read as the same refusals."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from pubdef.inputs.models.abstention_rule import rule_of, with_refusal
from pubdef.inputs.models.deployed import load_deployed
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.inputs.models.refusals import RefusingReplies
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import PubDefError
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.data.task import Task
from pubdef_core.models.abstention import answers_of, lead_of_wrong, top_classes
from pubdef_core.models.convention import Convention
from pubdef_core.models.settings import Abstention
from pubdef_core.threats import Linf
from pubdef_core.validation import validate
from tests.auditing.cases import Reviewing, even, linear
from workflow_scripts.fetch_model import fetch_model

pytestmark = pytest.mark.filterwarnings("ignore")
PETS = Task(classes=["cat", "dog"], shape=(1, 1, 3))
REVIEW = "needs review"
SURE = np.array([[0.9, 0.1], [0.4, 0.6], [0.05, 0.95]])
"""A cat, an image to refuse, and a dog."""
NAMED = {"abstain_answer": REVIEW}
BELOW = {"abstain_below": 0.8}
REPLIES = {
    "names": (NAMED, ["cat", REVIEW, "dog"]),
    "array of names": (NAMED, np.array(["cat", REVIEW, "dog"])),
    "records": (NAMED, [{"label": name} for name in ("cat", REVIEW, "dog")]),
    "labels and a name": (NAMED, [0, REVIEW, 1]),
    "scores and a name": (NAMED, [[0.9, 0.1], REVIEW, [0.2, 0.8]]),
    "lone scores and a name": (NAMED, [0.1, REVIEW, 0.8]),
    "a last output": (NAMED, np.eye(3)[[0, 2, 1]]),
    "a listed output": (NAMED | {"classes": [REVIEW, "dog", "cat"]}, torch.eye(3)[[2, 0, 1]]),
    "a listed label": (NAMED | {"classes": ["dog", REVIEW, "cat"]}, [2, 1, 0]),
    "minus one": ({"abstain_answer": -1}, torch.tensor([0, -1, 1])),
    "label zero": ({"abstain_answer": 0}, np.array([1, 0, 2])),
    "none": ({"abstain_answer": "None"}, [0, None, 1]),
    "probabilities": (BELOW, SURE),
    "percent": (BELOW, 100 * SURE),
    "logits": (BELOW, torch.tensor(np.log(SURE) + 5)),
    "sigmoids": (BELOW, [[0.85, 0.7], [0.1, 0.7], [0.1, 0.9]]),
    "a lone probability": (BELOW, SURE[:, 1]),
    "a lone logit": (BELOW, [-2.0, 0.9, 3.0]),
    "scores by name": (BELOW, [dict(zip(PETS.classes, row, strict=True)) for row in SURE]),
    "top classes": (BELOW, [[{"label": PETS.classes[row.argmax()], "score": row.max()}] for row in SURE]),
    "both": (NAMED | BELOW, [[0.9, 0.05, 0.05], [0.1, 0.7, 0.2], [0.05, 0.9, 0.05]]),
}


def replied(keys, reply):
    spec = validate(ModelSpec, keys | {"predict": "client.py:predict"})
    rule = rule_of(spec, with_refusal(spec.classes, spec.abstain_answer, PETS))
    replies = RefusingReplies(rule, PETS, spec.classes)
    return replies.settle(replies.read(reply, len(reply)))


@pytest.mark.parametrize("form", REPLIES)
def test_a_function_refuses_in_any_form(form):
    assert replied(*REPLIES[form]).clip(min=-1).tolist() == [0, -1, 1]


def test_a_threshold_keeps_the_class_that_it_hides():
    assert top_classes(replied(BELOW, SURE)).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("keys", "reply", "says"),
    [
        (BELOW, ["cat"], "needs the model's scores"),
        (BELOW, [1], "needs the model's scores"),
        (NAMED, ["unsure"], "none of the data's classes"),
        (NAMED, [[np.nan, 0, 0]], "NaN"),
        ({"abstain_answer": "dog"}, ["dog"], "one of the data's classes"),
        ({"abstain_below": 80}, SURE, "such as 0.8 for 80%"),
        (BELOW | {"narrow": True}, SURE, "Remove 'narrow'"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(keys, reply, says):
    with pytest.raises(PubDefError, match=says):
        replied(keys, reply)


class Decoding(nn.Module):
    """Its three pixels are its logits, from −8 to 8."""

    def __init__(self, last):
        super().__init__()
        self.last = last

    def forward(self, x):
        return self.last(16 * x.flatten(1) - 8)


def scored(folder, logits, **keys):
    fetch_model(folder / "saved", spec=validate(ModelSpec, keys), task=PETS)
    model, rule = load_deployed(folder / "saved")
    images = (255 * (np.array(logits, np.float32) + 8) / 16).reshape(-1, *PETS.shape)
    return predictor_of(model, torch.rand(1, *PETS.shape), abstention=rule)(images)[0].clip(min=-1).tolist()


def traced(folder, last):
    torch.jit.trace(Decoding(last), torch.rand(2, *PETS.shape)).save(folder / "model.pt")
    return str(folder / "model.pt")


THIRD = [[3, 0, 0], [0, 1, 3], [0, 3, 0]]
NETWORKS = {
    "a last output": (lambda z: z, NAMED, THIRD),
    "a first output": (lambda z: z.roll(1, 1), NAMED | {"classes": [REVIEW, "cat", "dog"]}, THIRD),
    "a label": (lambda z: z.argmax(1), {"abstain_answer": 2}, THIRD),
    "minus one": (lambda z: (z.argmax(1) + 1) % 3 - 1, {"abstain_answer": -1}, THIRD),
    "softmax": (lambda z: z[:, :2].softmax(1), BELOW, [[1.5, 0, 0], [5, 6.3, 0], [0, 3, 0]]),
    "sigmoids": (lambda z: z[:, :2].sigmoid(), BELOW, [[3, 2.9, 0], [-7, 1.3, 0], [0, 1.5, 0]]),
    "one logit": (lambda z: z[:, :1], BELOW, [[-1.5, 0, 0], [1.3, 0, 0], [1.5, 0, 0]]),
    "other outputs": (
        lambda z: z[:, [2, 0, 2, 1]],
        BELOW | {"classes": ["fox", "cat", "owl", "dog"]},
        [[3, 0, 0], [-7, 1.8, 0], [0, 3, 0]],
    ),
}


@pytest.mark.parametrize("form", NETWORKS)
def test_a_network_refuses_in_any_form(tmp_path, form):
    last, keys, logits = NETWORKS[form]
    assert scored(tmp_path, logits, file=traced(tmp_path, last), **keys) == [0, -1, 1]


@pytest.mark.parametrize(
    ("last", "keys", "says"),
    [
        (lambda z: z[:, :2], NAMED, "none is left to mean 'needs review'"),
        (lambda z: z[:, :2].argmax(1), BELOW, "needs the model's scores"),
    ],
)
def test_a_network_that_cannot_refuse_so_is_named(tmp_path, last, keys, says):
    with pytest.raises(PubDefError, match=says):
        scored(tmp_path, THIRD, file=traced(tmp_path, last), **keys)


def test_an_onnx_file_refuses_by_name(tmp_path: Path):
    names = helper.make_tensor("names", TensorProto.STRING, [3], [b"cat", b"dog", REVIEW.encode()])
    nodes = [
        helper.make_node("Flatten", ["images"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["index"], axis=1, keepdims=0),
        helper.make_node("Gather", ["names", "index"], ["label"]),
    ]
    takes = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["n", *PETS.shape])
    gives = helper.make_tensor_value_info("label", TensorProto.STRING, ["n"])
    graph = helper.make_graph(nodes, "pets", [takes], [gives], [names])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, tmp_path / "model.onnx")
    assert scored(tmp_path, THIRD, file=str(tmp_path / "model.onnx"), **NAMED) == [0, -1, 1]


@pytest.mark.parametrize("sigmoids", [False, True])
@pytest.mark.parametrize("keys", [{"below": 0.3}, {"below": 0.8}, {"output": 4}, {"output": 4, "below": 0.6}])
def test_the_attackers_objective_is_positive_just_where_the_answer_is_wrong(keys, sigmoids):
    logits = 2 * torch.randn(2000, 5, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(2000) % 4
    answers = answers_of(logits, Abstention(**keys), sigmoids=sigmoids)
    lead = lead_of_wrong(logits, labels, Abstention(**keys), sigmoids=sigmoids)
    assert torch.equal(lead > 0, (answers >= 0) & (answers != labels))


@pytest.mark.parametrize(
    ("model", "keys"), [(linear(), {"below": 0.95}), (Reviewing((3.0,) * 3), {"output": 3})]
)
def test_the_white_box_goes_on_past_a_refusal(model, keys):
    images, labels = map(torch.from_numpy, even(60))
    x = images.permute(0, 3, 1, 2) / 255
    attack = AttackSpec.model_validate("pgd").resolved(Linf(50 / 255), 20)

    def wrong(rule):
        made = perturb(attack, Surrogate(model, x, "float32"), x, labels, 0, white_box=True, abstention=rule)
        answers = answers_of(model(made.images), Abstention(**keys), sigmoids=False)
        return ((answers >= 0) & (answers != labels)).float().mean()

    assert wrong(None) < 0.2
    assert wrong(Abstention(**keys)) > 0.8


def test_a_class_that_the_test_images_lack_is_no_refusal():
    with pytest.raises(PubDefError, match="below 2"):
        replied({"abstain_answer": -1}, [0, -1, 2])
    labelling = Convention(answer="labels", classes=3, refusal=-1)
    with pytest.raises(PubDefError, match="label 2"):
        labelling.scores(nn.Flatten(0), torch.tensor([0.0, -1, 2]).view(3, 1, 1, 1))
