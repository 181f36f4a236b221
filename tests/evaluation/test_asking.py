"""A `predict` function: what it is shown, what it may answer, and what a failure loses."""

import numpy as np
import pytest
import requests
import torch

from pubdef.inputs.models.replies import Replies
from pubdef.jobs.asking import BATCH
from pubdef_core import PubDefError, load_attack, load_model
from pubdef_core.data.task import Task
from tests import odd_models
from tests.toys import attack_store, fetched, scores_of, store_of

COUNT = 3 * BATCH + 5
PIXELS, LABELS = odd_models.data(COUNT)
CATS = Task(classes=["cat", "sea lion"], shape=(3, 8, 8))


def scores_from(images, seed=0):
    return odd_models.plain(seed)(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """Scores the function `answer`. `audit.shown` holds the batches of the last run."""
    images = store_of(tmp_path / "test.zarr", PIXELS, LABELS, ["a", "b"])
    source = fetched(tmp_path / "source", images, factory="tests.odd_models:another")
    store = attack_store(tmp_path / "pgd.zarr", source, images, epsilon=14 / 255)
    (tmp_path / "backend.py").write_text("from tests.odd_models import service")
    (tmp_path / "client.py").write_text(
        "def ask(images):\n    from backend import service\n    return service(images)"
    )

    def run(answer, **keys):
        run.shown = []
        service = lambda images: run.shown.append(images) or answer(images)  # noqa: E731
        monkeypatch.setattr(odd_models, "service", service, raising=False)
        model = fetched(tmp_path / "model", images, predict=f"{tmp_path}/client.py:ask", **keys)
        assert not run.shown
        return scores_of(model, images, store)

    run.attacked = load_attack(store)[:].transpose(0, 2, 3, 1)
    return run


def test_it_is_shown_just_the_scored_images_and_asked_anew_each_run(audit, tmp_path):
    for seed in (0, 1):
        scores = audit(lambda images, seed=seed: scores_from(images, seed))
        shown = np.concatenate(audit.shown)
        assert shown.dtype == np.uint8
        assert np.array_equal(shown, np.concatenate([PIXELS.transpose(0, 2, 3, 1), audit.attacked]))
        assert scores.predicted(1)[0].tolist() == scores_from(audit.attacked, seed).argmax(1).tolist()
    assert scores.cells[1].threat == "transfer" and not list(tmp_path.rglob("*.npz"))
    with pytest.raises(PubDefError, match="holds no network"):
        load_model(tmp_path / "model")


def labels_until(calls, then):
    left = iter(range(calls))
    return lambda images: scores_from(images).argmax(1) if next(left, None) is not None else then(images)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda images: {}["token"], r"images 32 to 63 of .*pgd.zarr: KeyError: 'token'"),
        (lambda images: [0] * (len(images) - 1), "31 answers for 32 images"),
        (lambda images: ["zebra"] * len(images), "'zebra', which is none of the data's classes"),
        (lambda images: [2] * len(images), "answers 2, and a label is a whole number from 0 below 2"),
        (lambda images: None, "gives None"),
        (lambda images: np.full((len(images), 2), np.nan), "NaN"),
    ],
)
def test_a_fault_stops_the_run_and_loses_nothing(audit, fault, message):
    with pytest.raises(PubDefError, match=message):
        audit(labels_until(5, fault))
    scores = audit(labels_until(99, None))
    assert [len(batch) for batch in audit.shown] == [BATCH, BATCH, BATCH, 5]  # One again, and the three left.
    assert scores.predicted(1)[0].tolist() == scores_from(audit.attacked).argmax(1).tolist()


def test_a_service_redeployed_after_a_kill_is_asked_from_the_start(audit):
    def kill(images):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audit(labels_until(6, kill))
    scores = audit(lambda images: scores_from(images, seed=1).argmax(1))
    assert sum(map(len, audit.shown)) == BATCH + 2 * COUNT
    assert scores.predicted(1)[0].tolist() == scores_from(audit.attacked, seed=1).argmax(1).tolist()


def test_it_can_lie_behind_a_serving_path_and_a_constant_one_is_called_useless(audit):
    scores = audit(lambda images: ["a"] * len(images), serving={"resize": 1})
    assert (audit.shown[0] == audit.shown[0][:, :1, :1]).all()
    assert "useless" in scores.attributes["warnings"][0]


@pytest.mark.parametrize(
    ("reply", "keys", "expected"),
    [
        ([1, 0], {}, [1, 0]),
        ((1, 0), {}, [1, 0]),
        (np.array([[True], [False]]), {}, [1, 0]),
        (["Sea_Lion", "cat"], {}, [1, 0]),
        (np.array(["dog", "cat"]), {"classes": ["dog", "sea lion", "cat"]}, [2, 0]),
        (np.array([1.0, 0.0]), {"classes": ["dog", "sea lion", "cat"]}, [1, 2]),
        ([[9, 2, 1], [0, 1, 2]], {"classes": ["dog", "sea lion", "cat"]}, [2, 0]),
        ([[9, 2, 1], [0, 1, 2]], {"classes": ["dog", "sea lion", "cat"], "narrow": True}, [1, 0]),
        ([np.array([[3, 200]], np.uint8), np.array([[9, 1]], np.uint8)], {}, [1, 0]),
        ({"probabilities": [[0.2, 0.8], [0.6, 0.4]]}, {}, [1, 0]),
        ([0.7, 0.3], {}, [1, 0]),
        ([0.3, -0.2], {}, [1, 0]),
        ([0.7, 0.3], {"answer": "logits"}, [1, 1]),
    ],
)
def test_replies(reply, keys, expected):
    replies = Replies(CATS, **keys)
    assert replies.settle(replies.read(reply, 2)).tolist() == expected


def test_imagenets_names_and_indices():
    replies = Replies(Task(classes=["goldfish", "tench"], shape=(3, 8, 8)), "imagenet")
    for reply in (["n01440764", "goldfish", "zebra"], [0, 1, 340]):
        assert replies.settle(replies.read(reply, 3)).tolist() == [1, 0, 2]


@pytest.mark.parametrize(("status", "failures", "calls"), [(429, 2, None), (503, 9, 5), (403, 1, 1)])
def test_a_busy_service_is_asked_again_and_its_key_is_not_printed(
    audit, monkeypatch, status, failures, calls
):
    monkeypatch.setattr("pubdef.jobs.asking.PAUSES", (0,) * 4)

    def answer(images):
        if len(audit.shown) <= failures:
            response = requests.Response()
            response.status_code, response.url = status, "http://localhost/classify?key=t0ps3cret"
            response.raise_for_status()
        return scores_from(images)

    if calls is None:
        assert (
            audit(answer).predicted(0)[0].tolist()
            == scores_from(np.moveaxis(PIXELS, 1, 3)).argmax(1).tolist()
        )
        return
    with pytest.raises(PubDefError, match=f"{status} .*classify") as raised:
        audit(answer)
    assert len(audit.shown) == calls and "t0ps3cret" not in str(raised.value)
