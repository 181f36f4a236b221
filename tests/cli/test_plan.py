import re
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from pubdef.cli import main, plan, timing
from pubdef.locations import STUDIES
from pubdef.plan.estimate import Work, work_left
from pubdef.plan.results import plan_file
from pubdef_core.errors import PubDefError
from tests.manual import DOCS

STORE = "attacks/test/normal-a/pgd.zarr"


def test_one_attack_is_counted_exactly():
    totals = plan.totals(work_left(plan_file(STUDIES / "smoke.yaml"), [Path(STORE)]))
    assert totals["attacks"][:2] == (1, 60 * 2) and totals["training"][:2] == (1, 500 * 2)
    assert totals.pop("total").jobs == sum(total.jobs for total in totals.values())


def test_it_prints_stages_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert not main(["plan", "smoke", STORE, f"{STORE}/"])
    assert re.search(
        r"(?s)minutes\n.*training +1 +1 thousand +100 MB +10 +\d+\.\d\n", capsys.readouterr().out
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "message"), [("al", "Did you mean 'all'"), ("zhou", "no 'leaks' section")]
)
def test_a_wrong_target_is_explained(target, message):
    with pytest.raises(PubDefError, match=message):
        plan.main(Namespace(study="smoke", targets=[target]))


def cost_of(study, output):
    """GPU-hours and minutes. A pass through any network that is measured takes a millisecond."""
    planned = plan_file(STUDIES / f"{study}.yaml")
    work = [Work(Path(output), planned.jobs[Path(output)])]
    clock = timing.Timing(planned, torch.device("cpu"))
    clock._measured = lambda network: 1e-3
    return sum(clock.gpu_hours(work).values()), sum(clock.minutes(work).values())


@pytest.mark.parametrize(("source", "gflop"), [("Wang2023Better_WRN-70-16-linf", 77.5), ("resnet20", 0.0816)])
def test_a_source_costs_what_its_own_architecture_does(source, gflop):
    hours, minutes = cost_of("cifar10", f"attacks/test/{source}/pgd.zarr")
    passes = 10_000 * 100
    assert hours == pytest.approx(passes * 2 * gflop * 1e9 / 50e12 / 3600)
    assert 60 * minutes - timing.START_SECONDS == pytest.approx(passes * 1e-3 * gflop / 8.18, rel=1e-3)


def test_a_trained_network_is_counted():
    hours, _ = cost_of("cifar10", "defenses/undefended")
    assert hours == pytest.approx(45_000 * 200 * 3 * 13.3e9 / 50e12 / 3600, rel=0.01)


@pytest.mark.parametrize("study", ["cifar10", "imagenet"])
def test_the_manual_has_todays_estimates_and_none_is_a_guess(study, capsys):
    assert not main(["plan", study, "table_1", "--no-minutes"])
    output = capsys.readouterr().out
    assert "ResNet-18" not in output
    table = output.split("\n\n")[1]
    assert "GPU-hours" in table and table in (DOCS / "reproduce.md").read_text(encoding="utf-8")
