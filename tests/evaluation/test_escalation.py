"""The search for a stronger attacker, against targets whose accuracy under each attack is known."""

from pathlib import Path

import numpy as np
import pytest

from pubdef_core.evaluation.escalation import Search
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.requests import Cell, Escalation, Request
from pubdef_core.study.threats import Linf
from tests.report.planted import cell, plant
from tests.toys import attack_store
from workflow_scripts.score import score


def settings(models, steps=10, epsilon=8 / 255):
    attacks = {
        name: AttackSpec(name=name, steps=steps).resolved(Linf(epsilon), steps)
        for name in ("bilinear-dim", "dim", "mpgd")
    }
    requests = {name: Request(attack=a, source="", split="test", seed=0) for name, a in attacks.items()}
    return Escalation(members={name: [name] for name in models}, models=models, requests=requests)


def searched(cells, accuracy, images=200, rungs=()):
    """The attacks that are run, each with its number of images."""
    runs = []

    def run(cell, request, models):
        runs.append((cell.source, cell.attack, count := request.count(images)))
        return np.arange(count) % 100 < accuracy(set(cell.source.split("+")), request.attack.steps)

    whole = [(scored, np.arange(images) % 100 < percent) for scored, percent in [(Scored(), 90), *cells]]
    known = settings({scored.source: Path() for scored, _ in CELLS + cells})
    Search(known.model_copy(update={"kept": [2] * len(rungs)}), whole, rungs, run).escalate()
    return runs


CELLS = [(cell(name, "dim"), 60 + 2 * number) for number, name in enumerate("abcde")]


def test_a_broken_model_costs_nothing():
    assert searched([(cell("a", "dim"), 4), (cell("b", "dim"), 50)], None) == []


def test_sources_join_and_steps_grow_while_they_do_harm():
    def accuracy(members, steps):
        return 60 - 5 * ("b" in members) + 3 * ("c" in members) - {10: 0, 30: 0, 90: 4, 270: 5}[steps]

    assert [run[:2] for run in searched(CELLS, accuracy)] == [
        *((source, "bilinear-dim@10") for source in ("a", "a+b", "a+b+c", "a+b+d")),
        *(("a+b+d", f"bilinear-dim@{steps}") for steps in (30, 90, 270)),
    ]


def test_the_first_three_sources_stay_though_a_short_run_shows_no_gain():
    runs = searched(CELLS, lambda members, steps: 59 + len(members) - 2 * ("b" in members))
    assert [run[:2] for run in runs[-3:]] == [
        ("a+b+c+d", "bilinear-dim@10"),
        ("a+b+c", "bilinear-dim@30"),
        ("a+b+c", "bilinear-dim@90"),
    ]


def test_only_the_attack_that_is_found_runs_on_all_of_many_images():
    runs = searched(CELLS[:2], lambda members, steps: 50 if steps == 10 else 55, images=1000)
    assert runs == [
        ("a", "bilinear-dim@10", 300),
        *(("a+b", f"bilinear-dim@{steps}", 300) for steps in (10, 30, 90)),
        ("a+b", "bilinear-dim@10", 1000),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_the_strongest_attack_of_the_search_runs_on_all_images(seed):
    rng, drawn = np.random.default_rng(seed), {}

    def accuracy(members, steps):
        return drawn.setdefault((frozenset(members), steps), rng.integers(50, 56))

    whole = [source_and_attack for *source_and_attack, n in searched(CELLS, accuracy, 1000) if n == 1000]
    found = [accuracy(source.split("+"), int(attack.split("@")[1])) for source, attack in whole]
    assert min(found) == min(drawn.values())


def test_a_twin_is_combined_with_public_sources_and_the_models_own_weights_never():
    cells = [
        *CELLS[:1],
        (cell("twin", "dim", threat="twin"), 50),
        (cell("same", "dim", threat="white-box"), 0),
    ]
    runs = searched(cells, lambda members, steps: 60 - 10 * ("twin" in members) * len(members))
    assert ("a+twin", "bilinear-dim@30", 200) in runs and not any("same" in source for source, *_ in runs)


def test_cells_that_ran_on_for_another_model_do_not_steer_the_search(tmp_path):
    rungs, finalists = [plant(tmp_path / "heat", 90, CELLS)], CELLS[:2]
    beside = [*finalists, (CELLS[-1][0], 61)]
    alone, together = (searched(cells, lambda *_: 70, rungs=rungs) for cells in (finalists, beside))
    assert alone == together and [source for source, *_ in alone] == ["a", "a+b", *["a+b+c"] * 3]


def test_a_clearly_leading_attack_is_escalated_beside_dim():
    runs = searched([(cell("a", "dim"), 60), (cell("a", "mpgd"), 40)], lambda members, steps: 60)
    assert [attack for _, attack, _ in runs] == [
        *(f"bilinear-dim@{steps}" for steps in (10, 30, 90)),
        "mpgd@30",
        "mpgd@90",
    ]


def test_scoring_stores_the_escalated_attacks_and_reuses_them(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, epsilon = toy / "validation.zarr", 8 / 255
    store = attack_store(tmp_path / "b.zarr", toy / "b", images, "dim", steps=1, epsilon=epsilon)
    job = {
        "model": toy / "a",
        "images": images,
        "cells": [Cell(source="b", attack="dim", store=store)],
        "seed": 0,
    }
    score(Path("first.zarr"), **job, escalation=settings({"b": toy / "b"}, 1, epsilon))
    first = Predictions(Path("first.zarr"))
    assert first.cells[2].attack == "bilinear-dim@1" and first.cells[2].threat == "transfer"
    assert [row["accuracy"] for row in first.attributes["effort"]][:2] == [
        first.accuracy(1),
        first.accuracy(2),
    ]
    monkeypatch.setattr("workflow_scripts.score.generate_attack", lambda *_, **__: pytest.fail("made again"))
    score(Path("second.zarr"), **job, escalation=settings({"b": toy / "b"}, 1, epsilon))
    assert (Predictions(Path("second.zarr")).correct == first.correct).all()
