"""How long `--harden` would take, for an audit that advises it."""

import json
import math
from pathlib import Path
from typing import Any

from pubdef.audit.recipe import DEPLOYED, hardened_defenses
from pubdef.cli import init
from pubdef.inputs.data.splits import AUDIT_TEST_SHARE
from pubdef.plan.estimate import work_left
from pubdef.plan.plan import Plan
from pubdef.report.console import HARDEN, VERDICT
from pubdef_core.errors import PubDefError


def _is_advised(results: Path) -> bool:
    verdict = results / VERDICT
    return verdict.exists() and json.loads(verdict.read_bytes())["advice"] == HARDEN


def _hardening_plan(study: dict[str, Any], plan: Plan, file: Path) -> Plan:
    if not plan.sizes["train"]:
        study = study | {"data": study["data"] | {"test_share": AUDIT_TEST_SHARE}}
        _, plan = init.planned(study, file)
    defenses = study["defenses"] | hardened_defenses(max(1, plan.sizes["train"]))
    return init.planned(study | {"defenses": defenses}, file)[1]


def hardening_time(study: dict[str, Any], plan: Plan, file: Path) -> str | None:
    """One or two sentences, from a short run of the network on this machine. None if it does not apply."""
    if not _is_advised(file.parent) or plan.answers_only(Path("defenses", DEPLOYED)):
        return None
    try:
        hardening = _hardening_plan(study, plan, file)
    except PubDefError:  # These images are too few to train on.
        return None
    from pubdef.cli.timing import measure, place

    left = work_left(hardening, folder=file.parent)
    training = [work for work in left if work.output.parts[0] == "defenses"]
    minutes = math.ceil(sum(measure(hardening, training)[0].values()))
    words = f"On {place()}, --harden trains for about {minutes} minute(s)."
    if not plan.sizes["train"]:  # The attacker would have images to train on too, which this plan lacks.
        return f"{words} The search against the result takes several times as long."
    total = math.ceil(sum(measure(hardening, left)[0].values()))
    return f"{words} With the search against the result, it takes up to {max(total, minutes)}."
