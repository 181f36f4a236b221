"""The rows of Zhou et al.'s tables, on hand-built predictions whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from pubdef.report.papers import zhou, zhou_spread
from pubdef.report.papers import zhou_measures as leaks
from pubdef_core.data.chunks import Chunked
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions

COLUMN = "confidence-0"
RIGHT, WRONG = [0, 0, 0, 0], [1, 1, 1, 1]


def scored(path, members, clean, *cells):
    """Four images of class 0. A cell is (source, each voice's answers, each perturbation's norm)."""
    described = [Scored()]
    for number, (source, _, norms) in enumerate(cells):
        store = path.with_suffix(f".{number}")
        Chunked.create(store, "l2", np.float32, {"copy": 1, "sample": 4}, {}).write(np.array([norms]))
        described.append(Scored(source=source, attack=COLUMN, store=str(store), threat="leaked"))
    predicted = [np.array(rows) for rows in (clean, *(cell[1] for cell in cells))]
    correct = [np.mean(rows == 0, 0) for rows in predicted]
    write_predictions(
        path, described, predicted, correct, np.zeros(4, int), {"members": members, "against": []}
    )
    return Predictions(path)


def means(measures):
    return leaks.summarise(measures).groupby("row")["mean"].last().to_dict()


@pytest.fixture
def pool(tmp_path):
    """Member 0 is wrong on the last clean image. The attack on member 1 fails on the first."""
    return scored(
        tmp_path / "pool",
        [0, 1, 2],
        [[0, 0, 0, 1], RIGHT, RIGHT],
        ("member-0", [WRONG, RIGHT, [0, 0, 1, 1]], [1, 2, 3, 0]),
        ("member-1", [RIGHT, [0, 1, 1, 1], RIGHT], [0, 4, 4, 4]),
    )


def test_pool_rows(pool):
    assert means(leaks.pool_rows(pool, [2, 3], minimal=True)) == pytest.approx(
        {
            "baseline": (75 + 100) / 2,
            "static": (0 + 25) / 2,
            "random-model-2": (50 + 62.5) / 2,
            "random-model-3": (50 + 75) / 2,
            "random-model-2-unleaked": 100,
            "random-model-3-unleaked": (75 + 100) / 2,
            "ensemble-2": (0 + 100) / 2,  # A tie goes to member 0.
            "ensemble-3": (50 + 100) / 2,
            "success": (100 + 75) / 2,
            "distortion": (2 + 4) / 2,
        }
    )


def test_a_bounded_attack_pays_for_its_failures_too(pool):
    found = means(leaks.pool_rows(pool, [3], minimal=False))
    assert (found["success"], found["distortion"]) == (87.5, (2 + 3) / 2)


def test_an_attack_that_always_fails_has_no_distortion(tmp_path):
    scores = scored(tmp_path / "p", [0, 1], [RIGHT] * 2, ("member-0", [RIGHT] * 2, [0] * 4))
    found = means(leaks.pool_rows(scores, [2], minimal=True))
    assert found["success"] == 0 and np.isnan(found["distortion"])


def test_the_stronger_of_two_attacks_counts_against_noise(tmp_path):
    plain = ("member-0", [RIGHT] * 4, [1] * 4)
    aware = ("noisy-member-0", [WRONG, RIGHT, RIGHT, [0, 0, 1, 1]], [1] * 4)
    member = scored(tmp_path / "m", [0] * 4, [RIGHT] * 4, plain, aware)
    assert means(leaks.noisy_member_rows(member, [2, 3])) == {
        "random-weight": 62.5,
        "random-weight-2": 50,
        "random-weight-3": 100,
    }


def test_draws_are_grouped_by_member(tmp_path):
    draws = [WRONG, RIGHT, RIGHT, RIGHT, WRONG, WRONG]
    scores = scored(tmp_path / "p", [0, 0, 1, 1, 2, 2], draws, ("member-0", draws, [1] * 4))
    assert means(leaks.noisy_pool_rows(scores, [2, 3])) == {
        "random-model-2-noisy": 75,
        "random-model-3-noisy": 50,
    }
    assert [measure.value for measure in leaks.clean_rows("original", scores)] == [50, 100, 0]


def test_a_sub_ensemble_is_scored_by_its_vote(tmp_path, pool):
    cell = ("ensemble-0", [WRONG, [0, 1, 1, 1], RIGHT], [0, 5, 5, 5])
    held = scored(tmp_path / "held", [0, 1, 2], [RIGHT] * 3, cell)
    drawn = scored(tmp_path / "drawn", [0, 1], [RIGHT] * 2, ("ensemble-0", [WRONG, RIGHT], [5] * 4))
    found = means(leaks.sub_ensemble_rows(pool, [held], {"0": drawn}))
    assert (found["static-ensemble"], found["ensemble-success"], found["random-single"]) == (25, 75, 50)
    assert (found["ensemble-distortion"], found["single-distortion"]) == (5, 3)


def test_the_table_sets_the_papers_figures_beside_ours(tmp_path, pool):
    noisy = scored(tmp_path / "m", [0] * 3, [RIGHT] * 3, ("member-0", [WRONG] * 3, [1] * 4))
    scores = {"pool": pool.path, "retrained": pool.path, "noisy": [noisy.path], "noisy_pool": pool.path}
    zhou.leaked_member(tmp_path / "out", norm="l2", aim="targeted", sizes=[3], paper="mnist", scores=scores)
    text = (tmp_path / "out/table.md").read_text(encoding="utf-8")
    assert "| Static | 12.5 ± 17.7 | 0.0 ± 0.0 |" in text
    assert "| Mean distortion | 3.000 ± 1.414 | 1.586 ± 0.052 |" in text
    assert "| Random-Model-3 without the leaked member | 87.5 ± 17.7 | – |" in text
    row = pd.read_csv(tmp_path / "out/table.csv").set_index("row").loc["ensemble-adtrain-random"]
    assert (row["mean"], row["repeats"], row["published"]) == (62.5, 2, 95.4)


def test_the_cost_of_noise_on_clean_images(tmp_path):
    plain = scored(tmp_path / "plain", [0, 1], [RIGHT, RIGHT])
    noisy = scored(tmp_path / "noisy", [0, 0, 1, 1], [RIGHT, WRONG, RIGHT, RIGHT])
    zhou.weight_noise(tmp_path, scores={"0": plain.path, "0.01": noisy.path}, usual="0.01", paper="cifar10")
    assert "| Random-Weight | 75.0 ± 35.4 | 83.3 ± 0.4 |" in (tmp_path / "table.md").read_text(
        encoding="utf-8"
    )


def test_spread_is_averaged_by_layer(tmp_path):
    for number in (0, 2):
        (tmp_path / str(number)).mkdir()
        save_file(
            {"fc.weight": np.full((3, 1), number, np.float32)}, tmp_path / f"{number}/weights.safetensors"
        )
    zhou_spread.spread(tmp_path, members=[tmp_path / "0", tmp_path / "2"])
    (layer,) = pd.read_csv(tmp_path / "table.csv").to_dict("records")
    assert (layer["nodes"], layer["log_determinant"]) == (3, pytest.approx(np.log(2)))
