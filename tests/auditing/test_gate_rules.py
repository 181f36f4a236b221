"""Seeded properties of the gate's rules."""

import random
from contextlib import chdir, suppress
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pubdef.inputs.data.copies import Contents
from pubdef.inputs.data.dataset import Part
from pubdef.inputs.data.learnt import store_checksums
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import lots_of, select_splits, splits_of
from pubdef.report.file_names import TABLE_FILES
from pubdef.report.results import CAPTIONS, Results
from pubdef.report.verdict import verdict
from pubdef.run import workers
from pubdef.study.facts import Facts
from pubdef_core.data.stores import ImageStore
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from tests import toys
from tests.auditing.cases import Audit, Rounding, as_files, even, linear, saved, study
from tests.report.planted import cell, plant, white_box
from tests.workflow import in_process

pytestmark = pytest.mark.filterwarnings("ignore")
seeds = st.integers(0, 2**32)


@pytest.fixture(autouse=True)
def quick(short_search, monkeypatch):
    in_process.install(monkeypatch)


@given(seeds)
def test_one_more_source_or_attack_never_turns_a_fail_into_a_pass(seed):
    """The first attack clearly beats noise. Without one, a better source rightly lifts `too-weak`."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    cells = [Scored(), white_box(), cell(attack="noise"), cell()]
    chances = [[0.98] * 3, [rng.uniform(0.4, 0.8)] * 3, [0.97] * 3, [0.7] * 3]
    for number in range(5):
        cells.append(cell(f"source-{number}", rng.choice(["pgd", "dim"]), stuck=rng.choice([0] * 9 + [10])))
        chances.append(rng.uniform(0.45, 0.9, 3))
    correct = [1.0 * (rng.random(200) < np.take(own, labels)) for own in chances]
    predicted = [np.where(own, labels, (labels + 1) % 3)[None] for own in correct]
    facts = Facts(epsilon=0.03, methods={"mine": "pretrained"}, fail_below=rng.uniform(35, 55))

    rows = []
    for size in (4, 5, 7, 9):
        with TemporaryDirectory() as scratch:
            store = Path(scratch)
            known = {"members": [0], "against": []}
            write_predictions(store, cells[:size], predicted[:size], correct[:size], labels, known)
            rows.append(verdict(Results(facts, {"mine": Predictions(store)}, {}))["defenses"]["mine"])
    for fewer, more in pairwise(rows):
        assert more["passed"] <= fewer["passed"] and set(fewer["doubts"]) <= set(more["doubts"])
        assert all(more[key] <= fewer[key] for key in ("worst", "worst_ci_low", "balanced_ci_low"))


def test_in_a_search_one_more_source_does_not_raise_the_figure():
    sources = {}
    figures = []
    for seed, noise in enumerate((20, 30, 5), 1):
        sources[f"source-{seed}"] = linear(seed, noise)
        figures.append(
            Audit(test=even(60), sources=sources).by_call().verdict["defenses"]["deployed"]["worst"]
        )
    assert figures == sorted(figures, reverse=True) and figures[0] > figures[-1]


def drawn(labels, checksums, groups, parts, **keys):
    """The checksums in each split, in their order. `parts` gives each part's rows."""
    contents = {name: Contents(groups[rows], checksums[rows]) for name, rows in parts.items()}
    given = {name: Part(labels[rows], None) for name, rows in parts.items()}
    splits = select_splits(given, DataSpec(folder="images", **keys), contents)
    return {name: contents[own.part].checksums[own.index].tolist() for name, own in splits.items()}


def images(seed, size):
    rng = np.random.default_rng(seed)
    return rng, np.sort(rng.integers(4, size=size)), rng.integers(2**64, size=size, dtype=np.uint64)


@given(seeds, st.sampled_from([None, 0.3]))
def test_copies_of_test_images_leave_the_test_split_as_it_was(seed, share):
    rng, labels, checksums = images(seed, 200)
    rows = np.arange(200)
    with_copies = np.sort(np.concatenate([rows, rng.choice(200, 50)]))
    before, after = (
        drawn(labels, checksums, rows, {"test": own}, test_share=share) for own in (rows, with_copies)
    )
    assert after["test"] == before["test"]


@given(seeds, st.sampled_from([None, 0.1, 0.5]))
def test_adding_files_never_moves_another_between_splits(seed, share):
    rng, labels, checksums = images(seed, 300)
    rows = np.arange(300)
    fewer = np.sort(rng.choice(300, rng.integers(200, 300), replace=False))

    def splits(own):
        parts = {"test": own} if share else {"train": own[own % 3 > 0], "test": own[own % 3 == 0]}
        return drawn(labels, checksums, rows, parts, test_share=share)

    after = splits(rows)
    assert all(set(own) <= set(after[name]) for name, own in splits(fewer).items())


def test_a_files_split_follows_its_content_and_not_its_name():
    def sides(folder):
        spec = DataSpec(folder=Path(folder).resolve(), test_share=0.3)
        dataset = read_dataset(spec)
        files = [dataset.root / name for name in dataset.parts["test"].files]
        splits = splits_of(dataset, spec).items()
        return {files[row].read_bytes(): name for name, own in splits for row in own.index}

    pixels, labels = even(90)
    as_files("first", pixels[:89], labels[:89])
    as_files("second", pixels[::-1], labels[::-1])
    assert sides("first").items() < sides("second").items()
    assert set(sides("first").values()) == {"train", "validation", "test"}


@pytest.mark.parametrize(("gap", "doubts"), [(0, []), (0.35, ["learnt"])])
def test_a_model_with_no_record_shows_its_training_images_by_its_answers(tmp_path, gap, doubts):
    rng, _, checksums = images(0, 200)
    store = ImageStore(toys.image_store(tmp_path / "test.zarr", 200))
    store_checksums(tmp_path / "test.zarr", checksums)
    right = rng.random(200) < 0.4 + gap * (lots_of(checksums) >= 0.3)
    scores = plant(tmp_path / "scores", 100, [(cell(), right)])
    results = Results(Facts(epsilon=0.03, methods={"mine": "pretrained"}), {"mine": scores}, {}, clean=store)
    assert verdict(results)["defenses"]["mine"]["doubts"] == doubts


@pytest.mark.parametrize(("uneven", "doubts"), [("mine", ["learnt"]), ("hardened", [])])
def test_a_model_that_was_fine_tuned_here_has_learnt_only_what_its_start_has(tmp_path, uneven, doubts):
    rng, _, checksums = images(0, 200)
    store = ImageStore(toys.image_store(tmp_path / "test.zarr", 200))
    store_checksums(tmp_path / "test.zarr", checksums)
    methods = {"mine": "pretrained", "hardened": "adversarial"}
    chances = dict.fromkeys(methods, 0.4) | {uneven: 0.3 + 0.5 * (lots_of(checksums) >= 0.3)}
    scores = {}
    for name, chance in chances.items():
        scores[name] = plant(tmp_path / name, 100, [(cell(), rng.random(200) < chance)])
    facts = Facts(epsilon=0.03, methods=methods, origins={"hardened": "mine"})
    assert verdict(Results(facts, scores, {}, clean=store))["defenses"]["hardened"]["doubts"] == doubts


@pytest.mark.parametrize("doubts", [[], ["masking"], ["too-weak"]])
def test_a_raced_and_a_full_search_raise_the_same_doubts(doubts):
    models = [linear(seed, noise=10) for seed in range(4)]
    if doubts == ["masking"]:
        models[2] = nn.Sequential(Rounding(), models[2])
    found = []
    for search in ("race", "all"):
        Path(search).mkdir()
        with chdir(search):
            sources = {}
            for number, model in enumerate(models):
                torch.jit.trace(model, torch.rand(2, 1, 8, 8)).save(f"{number}.pt")
                sources[f"source-{number}"] = {"file": f"{number}.pt"}
            mine = {"method": "pretrained", "model": saved(linear(9), "mine"), "ancestor": False}
            keys = {"sources": sources, "attacks": ["pgd", "mpgd"], "defenses": {"mine": mine}}
            epsilon = "1/255" if doubts == ["too-weak"] else "19/255"
            outcome = study(data=(even(30, 2), even(150)), search=search, epsilon=epsilon, **keys)
            assert Path("results/images/search").exists() == (search == "race")
            found.append(outcome.verdict["defenses"]["mine"]["doubts"])
    assert found == [doubts, doubts]


class Killed(BaseException):
    pass


def test_after_any_run_or_stop_each_file_that_we_did_not_make_is_where_it_was(monkeypatch):
    rng = random.Random(0)
    as_files("images", *even(60))
    Audit().on("images")
    places = [
        "",
        "images/",
        "results/",
        *(f"results/images/{top}" for top in ("", "tables/", "paper/", "data/")),
    ]
    theirs = [Path(place, name) for place in places for name in ("summary.png", ".env")]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    theirs += Path("images").rglob("*.png")
    before = [file.read_bytes() for file in theirs]

    for seed in range(5):
        started = count()
        last = rng.choice([1, 4, 8, 1000])

        def run(worker, preload, started=started, last=last):
            if next(started) == last:
                raise Killed
            worker._make()

        monkeypatch.setattr(workers, "run", run)
        with suppress(Killed):
            Audit(linear(seed), epsilon=rng.choice([19, 40])).on("images")
        assert [file.read_bytes() for file in theirs] == before
    assert Path("results/images/outdated/report.html").exists()


def test_every_table_of_ours_is_withdrawn_with_the_verdict():
    assert {f"{name}.csv" for name in CAPTIONS} <= set(TABLE_FILES)
