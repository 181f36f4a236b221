"""The named targets of both papers. Each writes `paper/<name>/`."""

from pubdef_core.errors import PubDefError
from pubdef_core.papers.result import Result, Unavailable
from pubdef_core.papers.sitawarin.targets import TARGETS as SITAWARIN
from pubdef_core.papers.sitawarin.targets import sitawarin_results
from pubdef_core.papers.zhou.targets import TARGETS as ZHOU
from pubdef_core.papers.zhou.targets import zhou_results
from pubdef_core.plan.plan import Plan

GROUPS = {"paper": tuple(SITAWARIN), "zhou": ZHOU}
"""Targets that stand for all of a paper's results that the study can make."""
NAMES = (*SITAWARIN, *ZHOU, *GROUPS)


class Papers:
    """Adds the papers' own models, stores and predictions to a plan."""

    def __init__(self, plan: Plan) -> None:
        found = sitawarin_results(plan) | zhou_results(plan)
        self.results = {name: entry for name, entry in found.items() if isinstance(entry, Result)}
        self.unavailable = {
            name: str(entry) for name, entry in found.items() if isinstance(entry, Unavailable)
        }
        if plan.study.leaks is None:
            self.unavailable["zhou"] = self.unavailable[ZHOU[0]]

    def folders(self, target: str) -> list[str]:
        if target in self.unavailable:
            raise PubDefError(f"{target}: {self.unavailable[target]}")
        return [f"paper/{name}" for name in GROUPS.get(target, [target]) if name in self.results]
