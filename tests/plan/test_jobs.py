"""The jobs that a study's keys ask for."""

import inspect
import re
import socket
from pkgutil import resolve_name

import pytest

from pubdef_core.locations import STUDIES
from pubdef_core.plan.whole import load_snapshot, plan_file, save_snapshot
from pubdef_core.study.loading import ready_studies


@pytest.mark.parametrize("name", ready_studies())
def test_a_ready_study_plans_offline_and_its_jobs_see_the_same_plan(name, tmp_path, monkeypatch):
    for function in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, function, lambda *_, **__: pytest.fail("planning used the network"))
    plan = plan_file(STUDIES / f"{name}.yaml")
    save_snapshot(plan, tmp_path)
    again = load_snapshot(tmp_path)
    assert again.study == plan.study and list(again.jobs) == list(plan.jobs)
    needed = plan.needed([output for outputs in plan.targets.values() for output in outputs])
    assert {f"defenses/{defense}" for defense in plan.study.defenses} <= {job.output for job in needed}


def test_every_job_fits_the_function_that_its_script_names(planned):
    plan = planned(
        "shard_size: 1.0e+8\ngame: [a, c]\nleaks: {pool: pool, ensemble_size: 2, images: 1}\n"
        "defenses: {pool: {method: pool, size: 2}, pubdef: {against: auto, rounds: 1}}"
    )
    calls = {(job.rule, tuple(job.arguments)) for job in plan.jobs.values()}
    scripts = {file.stem: file.read_text() for file in (STUDIES.parent / "workflow_scripts").glob("*.py")}
    assert {rule for rule, _ in calls} == set(scripts)
    for rule, names in calls:
        function = resolve_name(re.search(r'run\("(.+?)"', scripts[rule])[1])
        inspect.signature(function).bind("output", **dict.fromkeys(names))


def mix(plan):
    streams = plan.jobs["defenses/pubdef"].arguments["course"].streams
    return {f"{stream.source}/{stream.attack}": stream.weight for stream in streams}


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
    read, stack = set(), ["defenses/pubdef"]
    while stack:
        read.add(output := stack.pop())
        stack += set(plan.jobs[output].inputs) - read
    assert {"choose", "respond", "retrain"} <= {plan.jobs[output].rule for output in read}
    assert "data/validation.zarr" in read and "data/test.zarr" not in read


def test_a_trained_source_never_sees_the_defenders_images(planned):
    jobs = planned().jobs
    assert "data/public.zarr" in jobs["models/c"].inputs and "data/train.zarr" not in jobs["models/c"].inputs
    assert "checks/models/c" in jobs["attacks/test/c/pgd.zarr"].after


def test_skip_and_sources_thin_the_grid(planned):
    plan = planned(
        "attacks: [pgd, pgd-decoy-random, na, {method: ti, sources: [c]}]\n"
        "sources: {a: {skip: [pgd]}, b: {skip: [pgd-decoy-random, NA]}}"
    )
    cells = plan.jobs["predictions/test/plain.zarr"].arguments["cells"]
    assert [f"{cell.source}/{cell.attack}" for cell in cells] == [
        *("a/na", "b/pgd"),
        *("c/pgd", "c/pgd-decoy-random", "c/na", "c/ti"),
    ]


def test_what_lies_outside_the_threat_model_is_marked(planned):
    plan = planned(
        "attacks: [pgd, cw, {name: wide, method: pgd, epsilon: 9/255}]\n"
        "sources: {stolen: {defense: plain}, both: {ensemble: [a, b]}, tainted: {ensemble: [a, stolen]}}"
    )
    cells = plan.jobs["predictions/test/plain.zarr"].arguments["cells"]
    assert {cell.source for cell in cells if not cell.public} == {"stolen", "tainted"}
    assert {cell.attack for cell in cells if not cell.bounded} == {"cw", "wide"}


def test_a_large_attack_is_cut_into_shards_of_whole_blocks(planned):
    plan = planned("shard_size: 1\ndata: {test_size: 1001}")
    merge = plan.jobs["attacks/test/a/pgd.zarr"]
    shards = [plan.jobs[path.as_posix()].arguments["shard"] for path in merge.arguments["shards"]]
    assert merge.rule == "merge_shards" and shards == [(0, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize(("keys", "shared"), [("", True), (", epochs: 3", False), (", against: [b]", False)])
def test_the_hardened_candidate_with_no_decoys_is_the_studys_own_pubdef(planned, keys, shared):
    plan = planned(f"defenses: {{hard: {{method: pubdef-hardened, tune: {{decoy_share: [0, 0.5]}}{keys}}}}}")
    without, with_decoys = (
        model.as_posix() for _, model, _ in plan.jobs["defenses/hard"].arguments["candidates"]
    )
    assert (without == "defenses/pubdef") == shared
    assert with_decoys.startswith("parts/defenses/hard/candidate-")
