import re
from argparse import Namespace
from pathlib import Path

import pytest

from pubdef_core.cli import main, plan
from pubdef_core.errors import PubDefError
from pubdef_core.locations import STUDIES
from pubdef_core.plan.estimate import work_left
from pubdef_core.plan.results import plan_file

STORE = "attacks/test/normal-a/pgd.zarr"


def test_one_attack_is_counted_exactly():
    totals = plan.totals(work_left(plan_file(STUDIES / "smoke.yaml"), [Path(STORE)]))
    assert totals["attacks"][:2] == (1, 60 * 2) and totals["training"][:2] == (1, 500 * 2)
    assert totals.pop("total")[0] == sum(jobs for jobs, _, _ in totals.values())


def test_it_prints_stages_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert not main(["plan", "smoke", STORE, f"{STORE}/"])
    assert re.search(r"(?s)minutes\n.*training +1 +1 thousand +100 MB +\d+\.\d\n", capsys.readouterr().out)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "message"), [("al", "Did you mean 'all'"), ("zhou", "no 'leaks' section")]
)
def test_a_wrong_target_is_explained(target, message):
    with pytest.raises(PubDefError, match=message):
        plan.main(Namespace(study="smoke", targets=[target]))
