"""Audits of models that abstain, by each route. `test_known_bad.py` has those that must not pass."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from pubdef.cli import main
from pubdef.plan.results import plan_file
from pubdef.study.climbing import Outcome, attempts_on
from pubdef.study.ladder import Attempt, Ladder, Rung
from pubdef_core import load_attack
from tests.auditing.cases import Audit, Reviewing, even, linear, saved, study, write_study
from tests.workflow import in_process

pytestmark = pytest.mark.filterwarnings("ignore")
TABLES = Path("results/images/tables")
BELOW = {"abstain_below": 0.8}


@pytest.fixture(autouse=True)
def folder(one_longer_run, tmp_path, monkeypatch):
    in_process.install(monkeypatch)
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def row_of(outcome, name="deployed"):
    assert outcome.verdict, outcome.said
    return outcome.verdict["defenses"][name]


def by_hand(images, labels, below=0.8):
    confidence, classes = linear()(images).softmax(1).max(1)
    answered = confidence >= below
    kinds = {
        "right": answered & (classes == labels),
        "refused": ~answered,
        "wrong": answered & (classes != labels),
    }
    return {name: 100 * kind.double().mean().item() for name, kind in kinds.items()}


def under(store):
    return by_hand(torch.from_numpy(np.stack(list(store))) / 255, torch.from_numpy(store.labels))


def test_the_three_figures_are_the_models_own_and_are_shown_everywhere():
    audit = Audit(epsilon=22, gate=10, abstains=BELOW)
    outcome = audit.by_command()
    row = row_of(outcome)
    found = row["abstention"]
    assert min(found["attacked"]["refused"], found["attacked"]["wrong"]) > 5

    images, labels = map(torch.from_numpy, audit.test)
    assert found["clean"] == pytest.approx(by_hand(images.permute(0, 3, 1, 2) / 255, labels))
    stores = Path("results/images/attacks").glob("[te]*/theirs/*.zarr")
    cells = [under(load_attack(store)) for store in stores]
    assert found["attacked"] == pytest.approx(max(cells, key=lambda shares: shares["wrong"]))
    assert found["white_box"]["wrong"] >= found["attacked"]["wrong"]

    listed = pd.read_csv(TABLES / "images.csv")
    summary = pd.read_csv(TABLES / "summary.csv").iloc[0]
    for side in ("clean", "attacked"):
        assert (listed[f"{side}_answer"] == "(refused)").equals(listed[f"{side}_outcome"] == "refused")
        for name, share in found[side].items():
            assert 100 * (listed[f"{side}_outcome"] == name).mean() == pytest.approx(share)
            assert summary[f"{side}_{name}"] == pytest.approx(share, abs=0.05)
    assert 100 * listed["kept"].mean() == pytest.approx(row["worst"])
    words = "{right:.1f}% right, {refused:.1f}% refused and {wrong:.1f}% wrong".format(**found["attacked"])
    for text in (
        outcome.said,
        (TABLES / "model-card.md").read_text(),
        (TABLES / "../report.html").read_text(),
    ):
        assert words in text

    called = row_of(audit.by_call())
    assert (called["worst"], called["abstention"]) == (row["worst"], found)


CLIENT = """
import torch
from tests.auditing.cases import linear

def predict(images):
    confidence, classes = linear()(torch.tensor(images) / 255).softmax(1).max(1)
    return [str(int(c)) if p >= 0.8 else "needs review" for p, c in zip(confidence, classes)]
"""


def test_a_service_that_refuses_by_name_gets_the_figures_of_its_threshold():
    Path("client.py").write_text(CLIENT)
    models = {
        "service": {"predict": "client.py:predict", "abstain_answer": "needs review"},
        "network": saved(linear(), "mine") | BELOW,
        "plain": saved(linear(), "mine"),
    }
    defenses = {
        name: {"method": "pretrained", "model": keys, "ancestor": False} for name, keys in models.items()
    }
    outcome = study(60, defenses=defenses, epsilon="22/255")
    service, network, plain = (row_of(outcome, name) for name in models)
    assert service["abstention"]["attacked"] == network["abstention"]["attacked"]
    assert [service["passed"], network["passed"], plain["passed"]] == [True, True, False]
    assert "abstention" not in plain


def test_a_callable_refuses_from_python():
    def service(x):
        confidence, classes = linear()(x).softmax(1).max(1)
        return [int(c) if p >= 0.8 else "unsure" for p, c in zip(confidence, classes, strict=True)]

    audit = Audit(service, abstains={"abstain_answer": "unsure"})
    images, labels = map(torch.from_numpy, audit.test)
    expected = by_hand(images.permute(0, 3, 1, 2) / 255, labels)
    assert row_of(audit.by_call())["abstention"]["clean"] == pytest.approx(expected)


def test_a_model_that_refuses_every_attack_is_trusted_and_passes():
    row = row_of(Audit(epsilon=17, gate=80, abstains={"abstain_below": 0.9}).by_call())
    assert row["abstention"]["attacked"]["wrong"] == 0
    assert row["abstention"]["attacked"]["refused"] > 30
    assert row["passed"] and row["worst"] == row["clean"]


def test_training_and_exporting_keep_the_rule(capsys):
    Path("own.py").write_text("from tests.auditing.cases import Reviewing\ndef build(): return Reviewing()")
    model = {"factory": "own.py:build", "abstain_answer": "needs review", "abstain_below": 0.5, "accuracy": 0}
    defenses = {
        "mine": {"method": "pretrained", "model": model, "ancestor": False},
        "tuned": {"method": "standard", "init": "mine"},
    }
    tuned = row_of(study(defenses=defenses), "tuned")["abstention"]
    assert (tuned["answer"], tuned["below"]) == ("needs review", 0.5)
    assert tuned["attacked"]["refused"] > 5

    assert main(["export", "results/images/defenses/tuned", "-o", "out", "--no-onnx"]) == 0
    assert "refuses by answering 'needs review' and below a confidence of 0.5" in capsys.readouterr().out
    stated = json.loads(Path("out/export.json").read_bytes())["abstention"]
    assert stated == {"answer": "needs review", "below": 0.5, "output": 3}
    exported = {"file": "out/model.pt2", "abstain_answer": "needs review", "abstain_below": 0.5}
    again = study(defenses={"release": {"method": "pretrained", "model": exported, "ancestor": False}})
    assert row_of(again, "release")["abstention"]["attacked"] == tuned["attacked"]


def test_the_rule_changes_no_transfer_attack_and_adds_two():
    def recipes(**keys):
        write_study(defenses={"mine": {"method": "pretrained", "model": saved(linear(), "mine") | keys}})
        jobs = plan_file(Path("images.yaml").resolve()).made_by("generate_attack")
        return {path.stem: job.settings_file(path) for path, job in jobs.items() if not job["white_box"]}

    plain = recipes()
    abstaining = recipes(**BELOW)
    assert plain.items() < abstaining.items()
    assert abstaining.keys() - plain.keys() == {"bilinear-dim-target-runner-up", "mpgd-shrunken"}
    assert abstaining == recipes(abstain_answer="unsure")


def test_autoattack_is_refused():
    mine = {"method": "pretrained", "model": saved(linear(), "mine") | BELOW}
    assert "AutoAttack stops at a refusal" in study(defenses={"mine": mine}, white_box="autoattack").said


@pytest.mark.parametrize("rung", [{"kind": "finalists", "kept": 2}, {"kind": "longer", "level": 1}])
def test_the_search_follows_the_most_wrong_answers_and_the_fewest_kept(rung):
    figures = {"a": (70, 50), "b": (75, 50), "c": (80, 50), "d": (90, 48)}
    images = 50 if rung["kind"] == "finalists" else None
    outcomes = [
        Outcome(attempt=Attempt(sources=(name,), attack="mpgd", images=images), rung=1, accuracy=a, kept=kept)
        for name, (a, kept) in figures.items()
    ]
    rungs = [Rung(kind="cells", defenses=["mine"]), Rung(defenses=["mine"], **rung)]
    chosen = attempts_on(Ladder(rungs=rungs, with_steps=["mpgd"]), 2, "mine", outcomes)
    assert {attempt.sources[0] for attempt in chosen} == {"a", "b", "d"}


def test_the_check_does_not_count_a_refused_image_as_right():
    outcome = Audit(
        Reviewing((1.0, 1.0, 100.0)), even(30), epsilon=60, abstains={"abstain_answer": "review"}
    ).by_command()
    assert "With no attack, the model gets 66.7% of 30 images right" in outcome.said
