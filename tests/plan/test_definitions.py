"""The models and stores that a study's keys ask for."""

import socket
from pathlib import Path

import pytest

from pubdef.inputs.data.settings import DatasetInfo
from pubdef.locations import STUDIES
from pubdef.plan.papers.targets import Papers
from pubdef.plan.results import make_plan, plan_file
from pubdef.study.identity import resolved
from pubdef.study.loading import ready_studies
from pubdef.study.requests import TrainingRequest
from pubdef.study.schema import Study
from pubdef_core import PubDefError


@pytest.mark.parametrize("name", ready_studies())
def test_a_ready_study_plans_offline_and_reads_back_as_nodes_and_scripts_get_it(name, monkeypatch):
    for function in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, function, lambda *_, **__: pytest.fail("planning used the network"))
    plan = plan_file(STUDIES / f"{name}.yaml")
    assert make_plan(Study(**plan.study.settings()), DatasetInfo(**plan.dataset.settings())).jobs == plan.jobs
    for job in plan.made_by("train").values():
        assert TrainingRequest(**resolved(job["config"])) == job["config"]


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[2] / "benchmarks/studies").glob("*.yaml")), ids=lambda f: f.stem
)
def test_a_benchmarks_study_plans(file):
    assert plan_file(file).made_by("score")


def mix(plan):
    stored_attacks = plan.jobs[Path("defenses/pubdef")]["config"].stored_attacks
    return {f"{stream.source}/{stream.attack}": stream.weight for stream in stored_attacks}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", {"a/pgd": 1, "c/pgd": 1}),
        ("against: [b, c/ti], attacks: [pgd, di]", {"b/pgd": 0.5, "b/di": 0.5, "c/ti": 1}),
        ("against: [a, {source: a, weight: 2}, b]", {"a/pgd": 3, "b/pgd": 1}),
        (
            "method: pubdef-hardened, against: [a], attacks: [pgd], rounds: 0, "
            "decoy_share: 0.25, decoy_attacks: [pgd-decoy-random]",
            {"a/pgd": 0.75, "a/pgd-decoy-random": 0.25},
        ),
    ],
)
def test_the_training_mix(planned, keys, expected):
    assert mix(planned(f"defenses: {{pubdef: {{{keys}}}}}")) == expected


def test_test_images_choose_nothing(planned):
    plan = planned("defenses: {pubdef: {against: auto, rounds: 2, tune: {epochs: [1, 2]}}}")
    read = plan.needed_for([Path("defenses/pubdef")])
    assert {"choose", "respond", "retrain"} <= {job.script for job in read.values()}
    assert Path("data/validation.zarr") in read and Path("data/test.zarr") not in read
    assert not any(path.parts[0] == "checks" for path in read)


def test_a_trained_source_never_sees_the_defenders_images(planned):
    plan = planned()
    assert plan.jobs[Path("models/c")]["config"].images == Path("data/public.zarr")
    assert plan.jobs[Path("attacks/test/c/pgd.zarr")].checks == [Path("checks/models/c")]


def test_skip_and_sources_thin_the_grid(planned):
    plan = planned(
        "attacks: [pgd, pgd-decoy-random, na, {method: ti, sources: [c]}]\n"
        "sources: {a: {skip: [pgd]}, b: {skip: [pgd-decoy-random, NA]}}"
    )
    cells = plan.jobs[Path("predictions/test/plain.zarr")]["cells"]
    assert [f"{cell.source}/{cell.attack}" for cell in cells] == [
        *("a/na", "b/pgd"),
        *("c/pgd", "c/pgd-decoy-random", "c/na", "c/ti"),
    ]


def test_what_lies_outside_the_threat_model_is_marked(planned):
    plan = planned(
        "attacks: [pgd, cw, {name: wide, method: pgd, epsilon: 9/255}]\n"
        "sources: {stolen: {defense: plain}, both: {ensemble: [a, b]}, tainted: {ensemble: [a, stolen]}}"
    )
    cells = plan.jobs[Path("predictions/test/plain.zarr")]["cells"]
    assert {cell.source for cell in cells if not cell.public} == {"stolen", "tainted"}
    assert {cell.attack for cell in cells if not cell.bounded} == {"cw", "wide"}


def test_a_large_attack_is_cut_into_shards_of_whole_blocks(planned):
    plan = planned("shard_size: 1\ndata: {test_size: 1001}")
    shards = plan.jobs[Path("attacks/test/a/pgd.zarr")]["shards"]
    assert shards == [Path(f"shards/attacks/test/a/pgd.zarr/{number}") for number in range(3)]


@pytest.mark.parametrize(("keys", "shared"), [("", True), (", epochs: 3", False), (", against: [b]", False)])
def test_the_hardened_candidate_with_no_decoys_is_the_studys_own_pubdef(planned, keys, shared):
    plan = planned(f"defenses: {{hard: {{method: pubdef-hardened, tune: {{decoy_share: [0, 0.5]}}{keys}}}}}")
    without, with_decoys = (
        model.as_posix() for _, model, _ in plan.jobs[Path("defenses/hard")]["candidates"]
    )
    assert (without == "defenses/pubdef") == shared
    assert with_decoys.startswith("parts/defenses/hard/candidate-")


def starts(plan):
    """For each candidate of the defense `x`, how its starting models are defined."""
    candidates = [plan.jobs[model] for _, model, _ in plan.jobs[Path("defenses/x")]["candidates"]]
    return [[plan.jobs[start] for start in candidate["config"].init] for candidate in candidates]


def test_each_candidate_starts_from_its_own_init(planned):
    plan = planned("defenses: {x: {method: standard, tune: {init: [{timm: vgg11}, {timm: vgg13}]}}}")
    assert [start["spec"].timm for (start,) in starts(plan)] == ["vgg11", "vgg13"]


def test_each_dverge_candidate_starts_from_its_own_architecture(planned):
    plan = planned("defenses: {x: {method: dverge, members: 2, tune: {architecture: [mlp, lenet]}}}")
    found = [[start["config"].recipe.architecture for start in members] for members in starts(plan)]
    assert found == [["mlp", "mlp"], ["lenet", "lenet"]]


def test_candidates_share_a_start_that_the_tuned_key_does_not_touch(planned):
    first, second = starts(planned("defenses: {x: {method: dverge, tune: {distill_steps: [1, 2]}}}"))
    assert all(a is b for a, b in zip(first, second, strict=True))


HUNDRED = list(range(1, 101))
GRID = dict.fromkeys(["epochs", "batch_size", "k", "shift"], HUNDRED)
TUNED = {"method": "trs", "tune": {"epochs": HUNDRED}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("defenses: {x: {method: pool, size: 100000000}}", "defenses.x: .*limit of 100,000"),
        ("defenses: {pubdef: {rounds: 1000000}}", "defenses.pubdef: .*limit of 100,000"),
        ("defenses: {pubdef: {against: auto, swaps: 1000000}}", "defenses.pubdef: .*limit of 100,000"),
        (
            f"defenses: {{pubdef: {{tune: {GRID}}}}}",
            "defenses.pubdef: .*limit of 100,000",
        ),
        (
            f"defenses: {{x: {{method: pool, size: 1000, member: {TUNED}}}}}",
            "defenses.x: .*limit of 100,000",
        ),
        ("training_attacks: {copies: 1000000000}", "training_attacks.copies: .*1000"),
        ("defenses: {pubdef: {copies: 1000000000}}", "defenses.pubdef.copies: .*1000"),
        ("defenses: {x: {method: dverge, members: 1000000000}}", "defenses.x.members: .*1000"),
        ("training_attacks: {copies: 1000}\nshard_size: 1", "shard_size: .*limit of 100,000"),
        ("ablations: {repeats: 100000000}", "ablations.repeats: .*limit of 100,000"),
        ("ablations: {group_repeats: 100000000}", "ablations.group_repeats: .*limit of 100,000"),
    ],
    ids=lambda value: value[:40],
)
def test_a_study_past_the_limit_is_refused_before_it_is_listed(planned, keys, message):
    with pytest.raises(PubDefError, match=message):
        Papers(planned(keys))


@pytest.mark.parametrize("keys", ["skip: [mpgd]", "only: [pgd]"])
@pytest.mark.known_bad
def test_candidates_are_compared_under_an_attack_that_the_source_runs(planned, keys):
    tuned = "{method: standard, tune: {epochs: [1, 2]}, validation_sources: [a]}"
    plan = planned(f"sources: {{a: {{{keys}}}}}\ndefenses: {{tuned: {tuned}}}")
    for _, _, scores in plan.jobs[Path("defenses/tuned")]["candidates"]:
        assert [(cell.source, cell.attack) for cell in plan.jobs[scores]["cells"]] == [("a", "pgd")]
