"""What the paper's targets plan, with nothing run."""

from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import yaml

from pubdef.locations import STUDIES
from pubdef.plan import attacks
from pubdef.plan.papers import ablations as draws
from pubdef.plan.papers.sitawarin import TARGETS
from pubdef.plan.papers.targets import Papers
from pubdef.plan.results import SUMMARY, make_plan, plan_file
from pubdef_core.errors import PubDefError

GROUPS = {"normal": list("abcdef"), "linf": ["g", "h"], "l2": ["i"]}


def with_papers(plan):
    plan.papers = Papers(plan)
    return plan


@cache
def ready(name):
    return with_papers(plan_file(STUDIES / f"{name}.yaml"))


@pytest.fixture
def planned(tmp_path):
    def plan(**keys):
        study = {
            "data": {"name": "mnist"},
            "sources": {name: {"train": {}, "group": group} for group in GROUPS for name in GROUPS[group]},
            "attacks": ["pgd", "mpgd"],
            "defenses": {"pubdef": {"method": "pubdef"}},
        }
        (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(study | keys, sort_keys=False))
        return with_papers(plan_file(file))

    return plan


def variants(plan, target):
    return plan.papers.results[target].arguments["variants"]


def model_of(plan, variant):
    return plan.jobs[variant.predictions]["model"].as_posix()


def course_of(plan, variant):
    return plan.jobs[Path(model_of(plan, variant))]["config"]


@pytest.mark.parametrize(
    ("name", "cells", "lacking"),
    [("cifar10", 263, []), ("cifar100", 262, []), ("imagenet", 263, ["table_11"])],
)
def test_the_papers_studies_plan_its_grid_and_its_targets(name, cells, lacking):
    plan = ready(name)
    assert sum(map(len, plan.study.groups().values())) == 24
    assert sum(cell.in_paper for cell in attacks.grid(plan)) == cells
    assert [target for target in TARGETS if target not in plan.papers.results] == lacking
    assert Counter(variant.row for variant in variants(plan, "table_8"))["random-per-group"] == 30
    assert len(variants(plan, "figure_10")) == 16 * len(plan.study.groups())


@pytest.mark.parametrize(
    ("name", "target"), [("cifar10", "table_1"), ("cifar10", "table_11"), ("imagenet", "table_1")]
)
def test_a_published_table_makes_only_the_attacks_that_it_counts(name, target):
    plan = ready(name)
    jobs = plan.needed_for(plan.papers.folders(target))
    made = {
        path for path in jobs if path.parts[0] == "attacks" and path.parts[1] not in ("train", "validation")
    }
    assert made == {cell.store for cell in attacks.grid(plan) if cell.in_paper}
    assert not any(job["spec"].released for job in jobs.values() if job.script == "fetch_model")


@pytest.mark.parametrize("keys", [{}, {"paper": "cifar10", "escalate": True}], ids=["no-paper", "search"])
def test_any_other_table_1_goes_by_the_final_scores(planned, keys):
    shown = planned(**keys).papers.results["table_1"].arguments
    assert shown["predictions"] == {"pubdef": Path("predictions/test/pubdef.zarr")}


@pytest.mark.parametrize("name", ["smoke", "fashion-paper", "imagenet"])
def test_the_default_run_is_untouched(name):
    plan, alone = ready(name), plan_file(STUDIES / f"{name}.yaml")
    assert alone.jobs.items() <= plan.jobs.items()


def test_the_fashion_study_stays_small():
    assert 20 < sum(path.parts[0] == "ablations" for path in ready("fashion-paper").jobs) <= 55


def test_equal_recipes_are_trained_once(planned):
    plan = planned(game=["a", "g", "i"])
    assert model_of(plan, variants(plan, "table_9")[-1]) == "defenses/pubdef"
    assert model_of(plan, variants(plan, "table_10")[0]) == "defenses/pubdef"
    assert model_of(plan, variants(plan, "copies")[0]) == "defenses/pubdef"
    assert model_of(plan, variants(plan, "figure_4")[0]) == "defenses/pubdef"
    assert model_of(plan, variants(plan, "figure_6")[0]) == "game/a/pgd"
    assert plan.jobs[Path("predictions/uniform-mix.zarr")]["model"].as_posix() == "defenses/pubdef"
    assert variants(plan, "table_9") == variants(plan, "figure_7")


def test_overrides_reach_every_variant_and_the_reference(planned):
    tuned = {"pubdef": {"method": "pubdef", "tune": {"epochs": [5, 9]}}}
    plan = planned(defenses=tuned, ablations={"overrides": {"epochs": 2, "ema": 0.5}, "attacks": ["mpgd"]})
    for variant in (*variants(plan, "table_9"), *variants(plan, "table_10")):
        assert course_of(plan, variant).recipe.epochs == 2
        assert {cell.attack for cell in plan.jobs[variant.predictions]["cells"]} == {"mpgd"}
    top = course_of(plan, variants(plan, "table_10")[2]).recipe
    assert (top.loss, top.k) == ("top-k", 2)


def test_each_ablation_trains_against_the_right_sources(planned):
    plan = planned(defenses={"pubdef": {"method": "pubdef", "against": ["c", "g", "i"]}})

    def rows(target):
        configs = ((variant.row, course_of(plan, variant)) for variant in variants(plan, target))
        return [(row, "".join(stream.source for stream in config.stored_attacks)) for row, config in configs]

    assert rows("table_9") == [
        ("without-normal", "gi"),
        ("without-linf", "ci"),
        ("without-l2", "cg"),
        ("pubdef", "cgi"),
    ]
    assert rows("figure_6")[:3] == [("only-normal", "c"), ("only-linf", "g"), ("only-l2", "i")]
    assert [sources for _, sources in rows("figure_8")] == ["ghi", "aci", "acg", "cgh", "cgi"]
    assert [sources for _, sources in rows("figure_4")] == ["cgi", "acghi", "abcghi", "abcdefghi"]


def test_only_more_copies_need_new_stores(planned):
    plan = planned()
    stores = {v.row: course_of(plan, v).stored_attacks[0].store.name for v in variants(plan, "copies")}
    assert stores == {"copies-4": "pgd.zarr", "copies-1": "pgd.zarr", "copies-8": "pgd@8-copies.zarr"}


def test_more_repeats_keep_the_earlier_ones(planned):
    few, many = (variants(planned(ablations={"repeats": n}), "table_8") for n in (2, 5))
    assert few[:2] == many[:2]
    assert variants(planned(ablations={"repeats": 5}, seed=1), "table_8") != many


@pytest.mark.parametrize(
    ("draw", "share"), [(draws.by_model, 6 / 9), (draws.by_group, 1 / 3), (draws.per_group, 1 / 3)]
)
def test_draws_follow_their_distributions(draw, share):
    firsts = [draw(GROUPS, 1, 0, repeat)[0] for repeat in range(600)]
    assert sum(name in GROUPS["normal"] for name in firsts) / 600 == pytest.approx(share, abs=0.06)
    assert set(firsts) == set("abcdefghi")
    whole = [draw(GROUPS, 3, 0, repeat) for repeat in range(50)]
    assert all(len(set(names)) == 3 for names in whole)
    assert all("i" in names for names in whole) == (draw is draws.per_group)


@pytest.mark.parametrize(
    ("keys", "target", "reason"),
    [
        ({"defenses": {"plain": {"method": "standard"}}}, "table_2", "needs a PubDef defense"),
        ({"sources": {"a": {"train": {}}, "b": {"train": {}}}}, "table_8", "two groups"),
        ({"sources": {"a": {"train": {}}}}, "figure_4", "two public sources"),
        ({"defenses": {"pubdef": {"method": "pubdef", "against": ["a"]}}}, "table_9", "two groups"),
        ({"attacks": ["cw"]}, "figure_3", "within epsilon"),
        ({"queries": {"hard_label": []}}, "table_13", "names no attack"),
        ({}, "uniform_mix", "simple game"),
    ],
)
def test_what_a_study_cannot_make_is_unavailable(planned, keys, target, reason):
    plan = planned(**keys)
    assert reason in plan.papers.unavailable[target]
    assert f"paper/{target}" not in plan.papers.folders("paper")


def test_an_audit_keeps_the_targets_that_need_no_training(planned):
    model = {"timm": "resnet18"}
    plan = planned(
        sources={"a": model, "b": model | {"group": "linf"}},
        defenses={"deployed": {"method": "pretrained", "model": model}},
    )
    sizes = dict.fromkeys(plan.dataset.sizes, 0) | {"test": 100}
    audit = Papers(make_plan(plan.study, plan.dataset.model_copy(update={"sizes": sizes})))
    assert "no training images" in audit.unavailable["table_10"]
    assert {"table_1", "table_3", "figure_5", "ensemble_attacks", "white_box"} <= set(audit.results)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ablations": {"defense": "pubdeff"}}, "ablations.defense: .*pubdef"),
        ({"ablations": {"overrides": {"epoch": 2}}}, "ablations.overrides: unknown key 'epoch'"),
        ({"ablations": {"overrides": {"epochs": 0}}}, "ablations.overrides.epochs"),
        ({"ablations": {"attacks": ["pdg"]}}, "ablations.attacks: unknown attack"),
        ({"queries": {"defenses": ["nobody"]}}, "queries.defenses: 'nobody'"),
    ],
)
def test_a_wrong_key_is_named(planned, keys, message):
    with pytest.raises(PubDefError, match=message):
        planned(**keys)


def test_queries_join_the_grid_only_on_request(planned):
    assert planned().jobs[SUMMARY]["queries"] == []
    names = [path.name for path in planned(queries={"in_grid": True}).jobs[SUMMARY]["queries"]]
    assert names == ["square-100", "square-1000", "hop-skip-jump-1000", "geoda-1000"]
