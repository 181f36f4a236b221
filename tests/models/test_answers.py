"""Answers in the containers that runtimes and services return."""

import numpy as np
import pandas as pd
import pytest
import torch

from pubdef.inputs.hubs import metadata
from pubdef.inputs.models.replies import Replies
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import PubDefError, load_model
from pubdef_core.data.task import Task
from workflow_scripts.fetch_model import fetch_model

TASK = Task(classes=["cat", "dog", "label"], shape=(3, 1, 1))
LABELS = np.array([2, 0])
NAMES = ["label", "cat"]
SCORES = np.array([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]])
BY_NAME = [dict(zip(TASK.classes, row, strict=True)) for row in SCORES.tolist()]


@pytest.mark.parametrize(
    "reply",
    [
        [SCORES],
        [LABELS, SCORES],
        (np.zeros((2, 64)), SCORES),
        [name.encode() for name in NAMES],
        np.array(NAMES, object)[:, None],
        iter(NAMES),
        pd.Series(NAMES),
        pd.DataFrame(SCORES),
        BY_NAME,
        [{"label": name, "score": 0.9} for name in NAMES],
        [{"probabilities": row} for row in SCORES.tolist()],
        [[{"label": name, "score": score} for name, score in row.items()] for row in BY_NAME],
        {"labels": NAMES, "scores": [0.7, 0.5]},
        {"id": [1, 1], "label": LABELS.tolist(), "model": "v2"},
        {"predictions": SCORES.tolist(), "seconds": 0.1},
    ],
)
def test_every_container_gives_the_same_classes(reply):
    replies = Replies(TASK)
    assert replies.settle(replies.read(reply, 2)).tolist() == LABELS.tolist()


def test_two_outputs_that_fit_are_named():
    with pytest.raises(PubDefError, match="outputs a, b, and each fits"):
        Replies(TASK).read({"a": SCORES, "b": SCORES[::-1].copy()}, 2)


@pytest.mark.parametrize(
    "text",
    [
        '["dog", "cat"]',
        "{0: 'dog', 1: 'cat'}",
        '{"1": "cat", "0": "dog"}',
        '{"cat": 1, "dog": 0}',
        "dog, cat",
        "dog\r\ncat\r\n",
    ],
)
def test_class_names_as_exporters_write_them(text):
    assert metadata.classes({"labels": text}, TASK) == ["dog", "cat"]


@pytest.mark.parametrize("outputs", [["name"], ["name", "by_name"]])
def test_an_onnx_file_that_answers_with_names(tmp_path, outputs):
    onnx, names = pytest.importorskip("onnx"), TASK.classes[::-1]
    make, kind = onnx.helper, onnx.TensorProto
    mapping = make.make_map_type_proto(kind.STRING, make.make_tensor_type_proto(kind.FLOAT, []))
    described = {
        "name": make.make_tensor_value_info("name", kind.STRING, [None]),
        "by_name": make.make_value_info("by_name", make.make_sequence_type_proto(mapping)),
    }
    nodes = [
        make.make_node("Flatten", ["x"], ["scores"]),
        make.make_node("ArgMax", ["scores"], ["best"], axis=1, keepdims=0),
        make.make_node("Gather", ["names", "best"], ["name"]),
        make.make_node("ZipMap", ["scores"], ["by_name"], domain="ai.onnx.ml", classlabels_strings=names),
    ]
    images = make.make_tensor_value_info("x", kind.FLOAT, [None, 3, 1, 1])
    table = make.make_tensor("names", kind.STRING, [3], [name.encode() for name in names])
    graph = make.make_graph(nodes, "named", [images], [described[name] for name in outputs], [table])
    versions = [make.make_opsetid("", 17), make.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(make.make_model(graph, opset_imports=versions, ir_version=8), tmp_path / "model.onnx")
    fetch_model(tmp_path / "model", spec=ModelSpec(file=str(tmp_path / "model.onnx")), task=TASK)
    assert load_model(tmp_path / "model")(torch.eye(3).view(3, 3, 1, 1)).argmax(1).tolist() == [2, 1, 0]
