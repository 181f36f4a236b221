"""The analyses and their tables, on predictions whose answers are planted."""

import numpy as np
import pandas as pd
import pytest

from pubdef.report.papers import ablations, defenses, game, heat_maps
from pubdef.report.papers.ablations import by_membership, over_repeats, variant_frame
from pubdef.study.ablations import Variant
from pubdef.study.facts import Facts
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from workflow_scripts.respond import find_swap


@pytest.fixture
def plant(tmp_path):
    """Cells are "source/attack" → accuracy. A source is named after its group, or `own` if white-box."""

    def write(accuracies, against=(), clean=90):
        folder, cells = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr", [Scored()]
        for name in accuracies:
            source, attack = name.split("/")
            group = source.split("-")[0]
            known = (
                {"group": "normal", "threat": "white-box"}
                if group == "own"
                else {"group": group, "threat": "transfer"}
            )
            cells.append(Scored(source=source, attack=attack, in_paper=attack != "bsr", **known))
        correct = [np.arange(100) < accuracy for accuracy in (clean, *accuracies.values())]
        attributes = {"members": [0], "against": [name.split("/") for name in against], "model": folder.stem}
        predicted = [(~row).astype(int)[None] for row in correct]
        write_predictions(folder, cells, predicted, correct, np.zeros(100, int), attributes)
        return folder

    return write


def written(folder, name="table"):
    return pd.read_csv(folder / f"{name}.csv", index_col=0)


def test_the_planted_harmful_source_replaces_its_own_groups(plant):
    cells = {"normal-a/pgd": 80, "normal-b/pgd": 78, "linf-a/pgd": 70, "linf-b/pgd": 72, "linf-b/mpgd": 40}
    # Neither a group that is not trained against nor a white-box cell can be swapped in.
    scores = Predictions(plant(cells | {"l2-a/pgd": 5, "own/pgd": 0}, ["normal-a/pgd", "linf-a/pgd"]))
    assert find_swap(scores, 5) == ("linf-a", "linf-b", pytest.approx(30))
    assert find_swap(scores, 31) is None


def test_seen_and_unseen(plant, tmp_path):
    cells = {"normal-a/pgd": 80, "normal-b/pgd": 70, "normal-a/di": 60, "normal-b/di": 50, "normal-b/bsr": 9}
    scores = {"pubdef": plant(cells | {"own/pgd": 0}, ["normal-a/pgd"])}
    defenses.table_2(
        tmp_path, predictions=scores, facts=Facts(paper="imagenet", epsilon=0.1, methods={"pubdef": "pubdef"})
    )
    table = written(tmp_path)
    assert list(table["paper_worst"]) == [80, 70, 60, 50]
    assert list(table["published_worst"]) == [70.6, 68.6, 63.0, 63.0]


def test_repeats_get_students_interval(plant):
    rows = [Variant(row="drawn", predictions=plant({"normal-a/pgd": worst})) for worst in (50, 60, 70)]
    drawn, once = over_repeats(
        variant_frame([*rows, rows[0].model_copy(update={"row": "once"})])
    ).itertuples()
    assert (drawn.repeats, drawn.worst, drawn.clean_margin) == (3, pytest.approx(60), pytest.approx(0))
    assert drawn.worst_margin == pytest.approx(4.3027 * 10 / 3**0.5, abs=1e-3)
    assert np.isnan(once.worst_margin)


def test_a_missing_group_shows_in_its_own_column(plant):
    def model(*groups):
        cells = {f"{group}-a/pgd": 80 if group in groups else 20 for group in ("normal", "linf")}
        return Variant(row="", predictions=plant(cells), groups=list(groups))

    rows = [model("normal"), model("linf"), model("normal", "linf")]
    excluded, included = (by_membership(rows, variant_frame(rows), included=flag) for flag in (False, True))
    np.testing.assert_allclose(excluded, [[20, 80, 20], [80, 20, 20]])
    np.testing.assert_allclose(included, [[80, 50, 50], [50, 80, 50]])


def test_replacements_are_averaged_and_not_chosen_on_test_images(plant, tmp_path):
    rows = [Variant(row="without-l2", predictions=plant({"l2-a/pgd": worst})) for worst in (30, 50)]
    heat_maps.by_attacker(tmp_path, variants=rows, title="Replaced")
    assert written(tmp_path).loc["without-l2", "worst"] == pytest.approx(40)


def test_copies_are_measured_from_the_first_row(plant, tmp_path):
    rows = [Variant(row=f"copies-{n}", predictions=plant({"l2-a/pgd": 60 + n})) for n in (4, 1, 8)]
    ablations.copies(tmp_path, variants=rows, paper="cifar10")
    assert list(written(tmp_path)["change"]) == pytest.approx([0, -3, 4])
    assert written(tmp_path).loc["copies-8", "published_change"] == 1.2
    ablations.copies(tmp_path, variants=rows, paper=None)
    assert "published_change" not in written(tmp_path)


def test_the_uniform_mix_stands_against_the_equilibrium(plant, tmp_path):
    def scores(a, b):
        return plant({"normal-a/pgd": a, "linf-a/pgd": b})

    defenders = {"normal-a/pgd": scores(90, 30), "linf-a/pgd": scores(50, 70)}
    game.uniform_mix(tmp_path, defenders=defenders, uniform=scores(85, 75), paper=None)
    np.testing.assert_allclose(written(tmp_path), [[60, 60, 60], [85, 75, 75]])


def test_ensembles_are_set_against_the_best_single_source(plant, tmp_path):
    cells = {"normal-a/pgd": 60, "linf-a/pgd": 70, "ensemble-1/pgd": 75, "ensemble-1/di": 65}
    members = {"ensemble-1": ["normal-a", "linf-a"]}
    defenses.ensembles(tmp_path, predictions={"pubdef": plant(cells)}, members=members, paper="cifar10")
    rows = written(tmp_path)[["attacker", "worst", "attack", "published_worst"]].to_numpy().tolist()
    assert rows == [["ensemble", 65, "di", 91.7], ["single", 60, "pgd", 88.6]]
