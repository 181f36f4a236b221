"""How long `--harden` would take, for an audit that advises it."""

import math
from pathlib import Path
from typing import Any

from pubdef.audit.recipe import DEPLOYED, HARDENED, hardened_defenses
from pubdef.cli import init
from pubdef.inputs.data.splits import AUDIT_TEST_SHARE
from pubdef.plan.estimate import Work, work_left
from pubdef.plan.plan import Plan
from pubdef.report.console import HARDEN, read_verdict
from pubdef_core.errors import PubDefError


def _hardening_plan(study: dict[str, Any], plan: Plan, file: Path) -> Plan:
    """Plan the same study with the hardened models. Images that are not split get split."""
    if not plan.sizes["train"]:
        study = study | {"data": study["data"] | {"test_share": AUDIT_TEST_SHARE}}
        plan = init.planned(study, file).plan
    defenses = study["defenses"] | hardened_defenses(max(1, plan.sizes["train"]))
    twins = study.get("twins", [HARDENED])
    return init.planned(study | {"defenses": defenses, "twins": twins}, file).plan


def _minutes(plan: Plan, work: list[Work]) -> int:
    from pubdef.cli.timing import measure

    return math.ceil(sum(measure(plan, work).by_script.values()))


def hardening_time(study: dict[str, Any], plan: Plan, file: Path) -> str | None:
    """Say how long hardening takes here, from a short run of the network. Return None if not advised."""
    verdict = read_verdict(file.parent)
    if not verdict or verdict["advice"] != HARDEN or plan.answers_only(Path("defenses", DEPLOYED)):
        return None
    try:
        hardening = _hardening_plan(study, plan, file)
    except PubDefError:  # These images are too few to train on.
        return None
    from pubdef.cli.timing import place

    left = work_left(hardening, folder=file.parent)
    training = _minutes(hardening, [work for work in left if work.output.parts[0] == "defenses"])
    words = f"On {place(plan)}, --harden trains for about {training} minute(s)."
    if not plan.sizes["train"]:  # The attacker would have images to train on too, which this plan lacks.
        return f"{words} The search against the result takes several times as long."
    total = max(training, _minutes(hardening, left))
    return f"{words} With the search against the result, it takes up to {total}."
