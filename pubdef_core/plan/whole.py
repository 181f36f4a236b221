"""The whole plan of a study, and the snapshot of it that running jobs read."""

import json
from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.errors import PubDefError
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.leaks import add_leak_targets
from pubdef_core.plan.paper import add_paper_targets
from pubdef_core.plan.results import add_results
from pubdef_core.study.data import Outline
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.schema import Study

SNAPSHOT = Path("study.json")
"""In the results. Jobs read it and not the study file, so editing that cannot disturb a run in progress."""


def make_plan(study: Study, outline: Outline) -> Plan:
    plan = Plan(study, outline)
    add_results(plan)
    add_paper_targets(plan)
    add_leak_targets(plan)
    return plan


def plan_file(file: Path) -> Plan:
    # Imported here because jobs, which read the snapshot, should not pay for them.
    from pubdef_core.data.outline import outline
    from pubdef_core.study.loading import load_study

    study = load_study(file)
    try:
        return make_plan(study, outline(study.data))
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None


def save_snapshot(plan: Plan, results: Path) -> None:
    write_json(results / SNAPSHOT, {"study": plan.study.settings(), "outline": plan.outline.settings()})


def load_snapshot(results: Path) -> Plan:
    snapshot = json.loads((results / SNAPSHOT).read_bytes())
    return make_plan(Study(**snapshot["study"]), Outline(**snapshot["outline"]))
