"""What a table says of its run, where it sets the published figures beside ours."""

import pandas as pd
import pytest

from pubdef.report.papers.defenses import table_1
from pubdef.study.departures import departures
from pubdef.study.facts import facts_of
from pubdef.study.loading import load_study
from tests.report.planted import cell, plant


@pytest.fixture
def study(tmp_path):
    def loaded(text):
        (tmp_path / "study.yaml").write_text(text)
        return load_study(tmp_path / "study.yaml")

    return loaded


def written(folder, study):
    scores = {name: plant(folder / name, 70, [(cell(), 50)]).path for name in study.defenses}
    table_1(folder, predictions=scores, facts=facts_of(study))
    return (folder / "table.md").read_text(encoding="utf-8")


def test_a_toy_run_says_that_it_is_one(study, tmp_path):
    text = written(tmp_path, study("extends: smoke\npaper: cifar10\nattacks: [pgd, bsr]"))
    for part in (
        "paper_worst only 1 of the paper's 11 attacks.",
        "This run differs from the one behind the published figures.",
        "It tests on 200 images, and the paper on 10,000.",
        "Its images are fashion-mnist-demo, and the paper's are cifar10.",
        "It has at most 600 training images",
        "Its budget is 26/255 in ℓ∞, and the paper's is 8/255 in ℓ∞.",
        "Its attacks take 2 step(s), and the paper's 100.",
        "It has 0 of the paper's 24 sources, and 3 other(s).",
        "It trains 3 of its sources itself",
        "adversarial is trained here, where the paper takes a published model.",
        "pubdef differs in architecture (convnet-3, not wrn-34-10), epochs (2, not 200), batch_size,",
    ):
        assert part in text
    assert "It tests on 200 images" in (tmp_path / "table.tex").read_text()
    assert set(pd.read_csv(tmp_path / "table.csv")["paper_attacks"]) == {"1 of 11"}


def test_with_no_published_figures_nothing_is_said_to_differ(study, tmp_path):
    text = written(tmp_path, study("extends: smoke"))
    assert "only 2 of the paper's 11 attacks" in text and "differs" not in text and "published" not in text


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "imagenet", "cifar10-compare"])
def test_the_papers_own_studies_differ_only_in_its_unpublished_sources(study, name):
    found = departures(study(f"extends: {name}"))
    assert not found.defenses and all("sources itself" in sentence for sentence in found.setting)


@pytest.mark.parametrize(
    ("edit", "sentence"),
    [
        ("sources: {beit: null}", "It has 23 of the paper's 24 sources, and 0 other(s)."),
        (
            "sources: {beit: {huggingface: other/model}}",
            "It has 23 of the paper's 24 sources, and 1 other(s).",
        ),
        (
            "sources: {beit: {skip: [pgd, ti]}}",
            "From the paper's sources it skips 2 attack(s) that it runs elsewhere.",
        ),
        ("norm: l2\nepsilon: 0.5", "Its budget is 0.5 in ℓ2, and the paper's is 8/255 in ℓ∞."),
        ("defenses: {pubdef: {against: [beit]}}", "pubdef differs in against."),
        ("training_attacks: {copies: 1}", "pubdef differs in training_attacks."),
        (
            "defenses: {adversarial: {model: {robustbench: a/b/c}}}",
            "adversarial is another model than the paper's.",
        ),
    ],
)
def test_one_edit_is_one_departure(study, edit, sentence):
    usual, found = (departures(study(f"extends: cifar10\n{text}")) for text in ("", edit))
    assert {*found.setting, *found.defenses.values()} - set(usual.setting) == {sentence}
