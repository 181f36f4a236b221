"""The named targets of both papers. Each writes `paper/<name>/`."""

from pathlib import Path

from pubdef.plan.job import Job
from pubdef.plan.papers.result import Result, Unavailable
from pubdef.plan.papers.sitawarin import TARGETS as SITAWARIN
from pubdef.plan.papers.sitawarin import sitawarin_results
from pubdef.plan.papers.zhou import TARGETS as ZHOU
from pubdef.plan.papers.zhou import zhou_results
from pubdef.plan.plan import Plan
from pubdef_core.errors import PubDefError

GROUPS = {"paper": tuple(SITAWARIN), "zhou": ZHOU}
"""Targets that stand for all of a paper's results that the study can make."""
NAMES = (*SITAWARIN, *ZHOU, *GROUPS)


class Papers:
    """Adds the papers' own jobs to a plan."""

    def __init__(self, plan: Plan) -> None:
        found = sitawarin_results(plan) | zhou_results(plan)
        self.results = {name: entry for name, entry in found.items() if isinstance(entry, Result)}
        self.unavailable = {
            name: str(entry) for name, entry in found.items() if isinstance(entry, Unavailable)
        }
        for name, (renderer, arguments) in self.results.items():
            settings = {"renderer": renderer, "arguments": arguments}
            plan.jobs[Path("paper", name)] = Job("paper_result", {"shown": arguments}, settings)
        if plan.study.leaks is None:
            self.unavailable["zhou"] = self.unavailable[ZHOU[0]]

    def folders(self, target: str) -> list[Path]:
        if target in self.unavailable:
            raise PubDefError(f"{target}: {self.unavailable[target]}")
        return [Path("paper", name) for name in GROUPS.get(target, [target]) if name in self.results]
