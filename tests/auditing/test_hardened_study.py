"""What an audit plans to harden, and how `--set` changes that."""

from pathlib import Path

import pytest

from pubdef.cli import main
from pubdef.plan.results import plan_file
from pubdef.study.facts import facts_of
from pubdef.study.sources import PublicSource


def planned(world, *options):
    model = ["--factory", f"{world[0]}/nets.py:build", "--weights", f"{world[0]}/mine.pt"]
    assert main(["init", str(world[0] / "parts"), *model, *options]) == 0
    return plan_file(Path("study.yaml").resolve())


def test_the_alternatives_go_on_from_the_hardened_model_and_are_compared_with_the_owners(world):
    plan = planned(world)
    names = ["hardened", "hardened-light", "hardened-strong"]
    requests = [plan.jobs[Path("defenses", name)]["config"] for name in names]
    assert [request.init[0].name for request in requests] == ["deployed", "hardened", "hardened"]
    assert [request.recipe.attacked_share for request in requests] == [0.5, 0.2, 1]
    assert not any(request.recipe.with_validation for request in requests)
    facts = plan.jobs[Path("report.html")]["facts"]
    assert facts.origins == dict.fromkeys(names, "deployed")
    assert facts.twin_sources == {"hardened": "ancestor-hardened"}
    assert facts.attacker_images == plan.sizes["train"] + plan.sizes["validation"]


def test_an_alternative_can_be_left_out_and_the_recipe_replaced(world):
    recipe = "defenses.hardened={method: pubdef-hardened, init: deployed}"
    defenses = planned(world, "--set", "defenses.hardened-light=null", "--set", recipe).study.defenses
    assert list(defenses) == ["deployed", "hardened", "hardened-strong"]
    assert defenses["hardened"].method == "pubdef-hardened"


@pytest.mark.every_attack
def test_the_attacker_has_three_twins_each_with_a_seed_of_its_own(world):
    plan = planned(world)
    (twins,) = plan.search.ladder.alike
    requests = [plan.jobs[Path("models", name)]["config"] for name in twins]
    assert len({request.name for request in requests}) == 3 and twins[0] == "ancestor-hardened"


def test_a_source_is_no_twin_of_a_model_from_another_backbone(world):
    study = planned(world, "--set", "defenses.hardened.gpus=2").study
    assert facts_of(study).twin_sources == {"hardened": "ancestor-hardened"}
    sources = study.sources | {"other": PublicSource(timm="resnet50", adapt="head")}
    defenses = study.defenses | {
        "deployed": study.defenses["deployed"].model_copy(update={"ancestor": "other"})
    }
    assert facts_of(study.model_copy(update={"sources": sources, "defenses": defenses})).twin_sources == {}
