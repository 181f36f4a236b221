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
        self.results: dict[str, Result] = {}
        self.unavailable: dict[str, str] = {}
        """For each target that the study cannot make, the reason."""
        for name, entry in (sitawarin_results(plan) | zhou_results(plan)).items():
            if isinstance(entry, Unavailable):
                self.unavailable[name] = str(entry)
                continue
            self.results[name] = entry
            settings = {"renderer": entry.renderer, "arguments": entry.arguments}
            plan.jobs[Path("paper", name)] = Job("paper_result", {"shown": entry.arguments}, settings)
        if plan.study.leaks is None:
            self.unavailable["zhou"] = self.unavailable[ZHOU[0]]

    def folders(self, target: str) -> list[Path]:
        """List the outputs of a target, or say why the study cannot make it."""
        if target in self.unavailable:
            raise PubDefError(f"{target}: {self.unavailable[target]}")
        return [Path("paper", name) for name in GROUPS.get(target, [target]) if name in self.results]
