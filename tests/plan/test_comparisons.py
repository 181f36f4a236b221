"""What a publishable comparison needs: seeds, AutoAttack, and the released models."""

from pathlib import Path

import pytest

from pubdef.locations import STUDIES
from pubdef.plan.papers.targets import Papers
from pubdef.plan.results import SUMMARY, plan_file
from pubdef.report.results import Results
from pubdef.study.facts import Facts, facts_of
from pubdef.study.schema import Study
from pubdef_core import PubDefError
from tests.report.planted import cell, plant


@pytest.fixture
def extended(tmp_path):
    def plan(text, parent="smoke"):
        (tmp_path / "study.yaml").write_text(f"extends: {parent}\n{text}")
        return plan_file(tmp_path / "study.yaml")

    return plan


def test_each_seed_is_trained_apart_on_the_same_stored_attacks(extended):
    plan = extended("repeats: {pubdef: 3}")
    runs = [plan.jobs[Path("defenses", name)]["config"] for name in plan.study.repeats_of("pubdef")]
    assert [run.name for run in runs] == ["pubdef", "pubdef-seed-1", "pubdef-seed-2"]
    assert runs[0] == extended("").jobs[Path("defenses/pubdef")]["config"]
    assert all(run.model_copy(update={"name": "pubdef"}) == runs[0] for run in runs)
    assert Study(**plan.study.settings()) == plan.study


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeats: {pubdeff: 2}", "Did you mean 'pubdef'"),
        ("repeats: {a: 2}\ndefenses: {a: {method: pretrained, model: {timm: resnet18}}}", "no seed"),
        ("repeats: {pubdef: 2}\ndefenses: {pubdef-seed-1: {method: standard}}", "another defense"),
    ],
)
def test_a_repeat_that_cannot_be_made_is_refused(extended, text, message):
    with pytest.raises(PubDefError, match=message):
        extended(text)


def test_the_tables_give_the_mean_and_deviation_over_seeds(tmp_path):
    worst = {"a": 50, "b": 20, "a-seed-1": 60, "a-seed-2": 70}
    scores = {name: plant(tmp_path / name, 90, [(cell(), figure)]) for name, figure in worst.items()}
    repeats = {name: "a" for name in worst if name != "b"}
    tables = Results(
        Facts(epsilon=0.03, methods=dict.fromkeys(worst, "pubdef"), repeats=repeats), scores, {}
    ).tables
    columns = ["defense", "seeds", "clean", "clean_sd", "worst", "worst_sd"]
    assert tables["seeds"][columns].values.tolist() == [["a", 3, 90, 0, 60, 10]]
    assert tables["table-1"][columns].fillna(-1).values.tolist() == [
        ["a", 3, 90, 0, 60, 10],
        ["b", 1, 90, -1, 20, -1],
    ]


def test_the_white_box_figure_can_come_from_autoattack(extended):
    plan = extended("white_box: autoattack")
    own = plan.jobs[Path("predictions/test/pubdef.zarr")]["cells"][-1]
    assert (own.attack, plan.jobs[own.store]["request"].attack.method) == (
        "white-box-autoattack",
        "autoattack",
    )


def test_table_1_asks_only_for_the_defenses_in_that_table():
    shown = Papers(plan_file(STUDIES / "cifar10.yaml")).results["table_1"].arguments["predictions"]
    assert set(shown) == {"undefended", "adversarial", "pubdef", "trs-at", "dverge-at"}


def test_a_users_defense_joins_the_released_models_and_no_other_is_trained(extended):
    plan = extended("defenses: {mine: {method: pretrained, model: {file: mine.onnx}}}", "cifar10-compare")
    defenses = plan.jobs[SUMMARY]["models"]
    assert list(defenses) == ["adversarial", "pubdef", "mine"] and plan.sizes["test"] == 1000
    assert all(map(plan.spec, defenses.values()))


@pytest.mark.parametrize(
    ("search", "attacks", "alone"),
    [
        ("race", "[pgd, mpgd]", True),
        ("race", "[pgd, {name: dim, stage: 2}]", True),
        ("race", "[pgd, dim]", False),
        ("race", "[pgd, {name: mpgd, stage: 2}]", False),
        ("race", "[dim, {name: pgd, stage: 2}]", False),
        ("all", "[pgd, {name: dim, stage: 2}]", False),
    ],
)
def test_the_papers_cells_race_alone_only_as_the_whole_first_stage(extended, search, attacks, alone):
    study = extended(f"search: {search}\nattacks: {attacks}").study
    assert bool(facts_of(study).paper_race) == alone


@pytest.mark.parametrize(("keys", "is_source"), [("", True), (", private: true", False)])
def test_a_private_download_is_not_given_to_the_attacker(extended, keys, is_source):
    model = f"{{architecture: convnet, weights: 'https://example.org/mine.pt'{keys}}}"
    study = extended(f"defenses: {{mine: {{method: standard, init: {model}}}}}").study
    assert ("mine-start" in study.sources) == is_source


def test_cifar10_small_pins_its_checkpoints_and_keeps_the_defenders_start_private():
    plan = plan_file(STUDIES / "cifar10-small.yaml")
    downloads = [job["spec"] for job in plan.made_by("fetch_model").values()]
    assert all(spec.weights.startswith("https://") and spec.sha256 for spec in downloads)
    runs = [job["config"] for path, job in plan.made_by("train").items() if path.parts[0] != "models"]
    starts = {start for run in runs for start in run.init}
    assert starts == {Path("defenses/undefended"), Path("defenses/pubdef")}
    private = plan.study.defenses["undefended"].model.weights
    assert [spec.weights for spec in downloads].count(private) == 1


def test_cifar10_small_has_the_papers_attacker_to_itself_and_then_one_who_trains():
    study = plan_file(STUDIES / "cifar10-small.yaml").study
    facts = facts_of(study)
    assert facts.paper_race and facts.paper_methods == 11
    assert list(study.groups()) == ["normal", "linf", "l2", "corruption"]
    copy = study.sources["copy"]
    assert copy.stage == 2 and copy.train.against == study.defenses["pubdef-best"].against
