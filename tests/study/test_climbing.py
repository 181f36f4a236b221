"""The search, against targets whose accuracy under each attack is known."""

import random
from pathlib import Path

import pytest

from pubdef.inputs.data.settings import DatasetInfo
from pubdef.plan.results import PAGE, make_plan
from pubdef.study.climbing import Outcome, Progress, advance
from pubdef.study.ladder import Round, race_rounds
from pubdef.study.schema import Study

OWN = {"method": "pretrained", "model": {"factory": "nets:build"}, "ancestor": "ancestor"}
SOURCES = {
    "ancestor": {"timm": "resnet18"},
    "other": {"timm": "resnet50", "stage": 2},
    "small": {"group": "linf", "stage": 2, "train": {"init": "ancestor", "epsilon_share": 0.25}},
    "large": {"group": "linf", "stage": 2, "train": {"init": "ancestor", "epsilon_share": 0.75}},
    "dear": {"group": "linf", "stage": 3, "train": {"init": "ancestor"}},
}


def planned(images=200, fail_below=None, **keys):
    study = {
        "data": {"npz": "images"},
        "search": "race",
        "escalate": True,
        "steps": 10,
        "sources": SOURCES,
        "attacks": ["dim", {"name": "mpgd-decoy-runner-up", "stage": 2}],
        "defenses": {"mine": OWN},
    }
    sizes = {"test": images, "train": 100, "validation": 10, "public": 0}
    dataset = DatasetInfo(classes=5, shape=(3, 32, 32), sizes=sizes, signature="")
    return make_plan(Study(**study | keys), dataset, fail_below=fail_below)


def climbed(plan, accuracy, balanced=None):
    """Each defense's attempts, in order. `accuracy` takes the defense and the attempt."""
    ladder = plan.search.ladder
    progress = advance(ladder, Progress(), {})
    while progress.rung:
        scored = {
            name: [
                Outcome(
                    attempt=attempt,
                    rung=progress.rung,
                    accuracy=accuracy(name, attempt),
                    balanced=(balanced or accuracy)(name, attempt),
                    threat="twin" if "trained-twin" in attempt.sources else "transfer",
                )
                for attempt in own
            ]
            for name, own in progress.attempts.items()
        }
        progress = advance(ladder, progress, scored)
    return {name: [outcome.attempt for outcome in own] for name, own in progress.outcomes.items()}


def test_the_schedule():
    assert race_rounds(1000, 144) == [Round(50, 36), Round(200, 9)]
    assert race_rounds(300, 20) == [Round(50, 8)]
    assert race_rounds(149, 144) == []


def test_a_broken_model_meets_one_attack_on_a_few_images_and_then_on_all():
    attempts = climbed(planned(), lambda *_: 10)["mine"]
    assert [(a.sources, a.attack, a.images) for a in attempts] == [
        (("ancestor",), "dim", 50),
        (("ancestor",), "dim", None),
    ]


def test_a_few_images_do_not_end_the_search():
    attempts = climbed(planned(), lambda _, attempt: 0 if attempt.images else 40)["mine"]
    assert ("dear",) in {attempt.sources for attempt in attempts}


def test_a_model_that_would_still_pass_a_low_gate_climbs_on():
    assert len(climbed(planned(fail_below=5), lambda *_: 9)["mine"]) > 2
    assert len(climbed(planned(fail_below=5), lambda *_: 5)["mine"]) == 2


def test_the_dearest_source_waits_for_the_ensembles_of_the_others():
    attempts = climbed(planned(), lambda _, attempt: 5 if len(attempt.sources) > 1 else 40)["mine"]
    assert ("large", "small") in {attempt.sources for attempt in attempts}
    assert not any("dear" in attempt.sources or attempt.level for attempt in attempts)


@pytest.mark.parametrize(("gain", "longest"), [(0.5, 1), (2, 3)])
def test_runs_grow_while_the_figure_falls(gain, longest):
    attempts = climbed(planned(), lambda _, attempt: 50 - gain * attempt.level)["mine"]
    assert max(attempt.level for attempt in attempts) == longest


def test_a_blind_spot_is_attacked_from_ensembles_too():
    def ensemble_attacks(decoy):
        attempts = climbed(planned(), lambda _, attempt: decoy if "decoy" in attempt.attack else 60)["mine"]
        return {attempt.attack for attempt in attempts if len(attempt.sources) > 1}

    assert ensemble_attacks(decoy=59) == {"smooth-relu"}
    assert ensemble_attacks(decoy=40) == {"smooth-relu", "mpgd-decoy-runner-up"}


@pytest.mark.parametrize("seed", range(10))
def test_no_model_steers_the_search_against_another(seed):
    def accuracy(name, attempt):
        return random.Random(f"{seed} {name} {attempt}").uniform(9, 60)

    beside = climbed(planned(defenses={"first": OWN, "mine": OWN}), accuracy)
    assert beside["mine"] == climbed(planned(), accuracy)["mine"]


def test_the_verdict_on_a_model_comes_before_anything_is_trained_from_it():
    plan = planned(defenses={"mine": OWN, "hardened": {"method": "adversarial", "init": "mine"}})
    needed = plan.needed_for([Path("search/1")])
    assert [path for path, job in needed.items() if job.script == "train"] == []
    assert Path("models/other") not in needed and Path("defenses/hardened") in plan.needed_for([PAGE])


def test_a_longer_run_goes_on_from_the_shorter_and_a_round_is_not_attacked_twice():
    stores = planned().made_by("generate_attack")
    longest = next(job for path, job in stores.items() if path.name == "smooth-relu@250.zarr")
    (shorter,) = longest["parts"]
    assert shorter.name == "smooth-relu@100.zarr" and longest.cost.passes == 150 * 200
    whole = stores[Path("attacks/test/ancestor/dim.zarr")]
    assert whole["first"].name == "dim@first-50.zarr" and whole.cost.passes == 10 * 150


def test_a_study_that_asks_for_the_whole_grid_gets_it():
    assert planned(search="all", escalate=None).search is None
    attempts = climbed(planned(search="all"), lambda *_: 0)["mine"]
    assert len(attempts) == 2 * len(SOURCES) and not any(attempt.images for attempt in attempts)


def test_a_twin_joins_the_public_sources_and_stays_apart_from_the_worst_case():
    plan = planned(defenses={"trained": {"method": "standard"}}, twins=["trained"])
    attempts = climbed(plan, lambda _, attempt: 50 - 2 * attempt.level)["trained"]
    with_twin = [attempt for attempt in attempts if "trained-twin" in attempt.sources]
    assert any(len(attempt.sources) > 1 for attempt in with_twin) and any(a.level for a in with_twin)
    cells = plan.jobs[Path("predictions/test/trained.zarr")]["cells"]
    assert any(cell.twin and "+" in cell.source for cell in cells)
    assert all(bool(cell.twin) == ("trained-twin" in cell.source) for cell in cells)
    assert any(attempt.level for attempt in attempts if attempt not in with_twin)


def test_in_an_audit_the_twin_counts_and_is_trained_once():
    recipe = {"method": "adversarial", "norm": "linf", "init": "mine"}
    keys = {"defenses": {"mine": OWN, "hardened": recipe}, "twins": ["hardened"]}
    assert Path("twins/defenses/hardened") not in planned(**keys).jobs

    recipe["epochs"] = 3
    keys["defenses"]["baseline"] = {"method": "standard"}
    cells = planned(**keys).jobs[Path("predictions/test/hardened.zarr")]["cells"]
    assert {cell.twin for cell in cells if cell.source == "hardened-twin"} == {None}


def test_an_attack_that_wipes_out_a_rare_class_goes_on():
    def is_special(attempt):
        return attempt.sources == ("other",) and attempt.attack == "dim"

    def accuracy(_, attempt):
        return 93 if is_special(attempt) else 90

    def levels(balanced):
        return [
            a.level for a in climbed(planned(), accuracy, balanced)["mine"] if is_special(a) and not a.images
        ]

    assert levels(lambda _, attempt: 50 if is_special(attempt) else 88)[:2] == [0, 1]
    assert levels(accuracy) == []


def test_a_sweep_is_not_left_to_the_first_stage():
    attempts = climbed(planned(sweep=["1/255"]), lambda *_: 0)["mine"]
    assert ("small",) in {attempt.sources for attempt in attempts}


@pytest.mark.parametrize(
    ("keys", "staged"),
    [
        ({}, True),
        ({"search": "all"}, False),
        ({"sources": {"ancestor": SOURCES["ancestor"]}, "sweep": ["1/255"]}, False),
        ({"sources": {"ancestor": SOURCES["other"]}}, False),
    ],
    ids=["three stages", "whole grid", "a sweep joins two stages", "every cell in stage 2"],
)
def test_the_report_calls_a_search_staged_only_if_it_holds_attacks_back(keys, staged):
    plan = planned(escalate=None, **keys)
    assert plan.jobs[PAGE]["facts"].staged == staged
    assert (plan.search is not None) == staged


def test_an_audit_stays_one_while_its_hardened_model_is_awaited():
    plan = planned(defenses={"mine": OWN, "hardened": {"method": "adversarial", "init": "mine"}})
    facts = plan.jobs[PAGE]["facts"]
    assert facts.so_far(["mine"]).is_audit and facts.so_far(["mine"]).awaited == ["hardened"]


def test_the_work_that_is_left_includes_the_long_runs_whatever_the_figure_so_far(tmp_path):
    plan = planned(images=100)
    (attempt,) = plan.search.known[0].attempts["mine"]
    scored = {"mine": [Outcome(attempt=attempt, rung=1, accuracy=25)]}
    progress = advance(plan.search.ladder, plan.search.known[0], scored)
    (tmp_path / "search/1").mkdir(parents=True)
    (tmp_path / "search/1/progress.json").write_text(progress.model_dump_json())
    plan.search.follow_stored(tmp_path)
    assert plan.search.known[-1] == progress
    assert any(path.name == "smooth-relu@250.zarr" for path in plan.needed_for([PAGE]))


def test_sources_that_differ_only_in_their_seed_are_attacked_together_and_alone():
    plan = planned(sources=SOURCES | {"dear-2": SOURCES["dear"]})
    met = climbed(plan, lambda _, attempt: 30 if attempt.sources == ("dear", "dear-2") else 60)["mine"]
    assert plan.search.ladder.alike == [["dear", "dear-2"]]
    assert any(attempt.sources == ("dear", "dear-2") and attempt.level for attempt in met)


def test_an_ensemble_of_seeds_runs_on_all_images_even_if_it_trails_on_the_first():
    plan = planned(sources=SOURCES | {"dear-2": SOURCES["dear"]})
    met = climbed(plan, lambda _, attempt: 70 if attempt.sources == ("dear", "dear-2") else 60)["mine"]
    assert [attempt.images for attempt in met if attempt.sources == ("dear", "dear-2")] == [50, None]
