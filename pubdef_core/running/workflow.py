"""One run of the workflow, as the Snakefile and its rules see it."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pubdef_core.artifacts import write_json
from pubdef_core.errors import PubDefError
from pubdef_core.locations import WORKFLOW
from pubdef_core.plan.whole import load_snapshot, plan_file, save_snapshot
from pubdef_core.running.job import PENDING
from pubdef_core.study.base import Section, Text
from pubdef_core.study.loading import find_study
from pubdef_core.study.messages import validate


class Settings(Section):
    """`config.yaml` and `--config`: where and how a study runs. None of it changes what is computed."""

    study: Text = "demo"
    results: Text = "results"
    device: Literal["study", "auto", "cpu", "cuda"] = "study"
    work_ahead: bool = True


class Run:
    def __init__(self, config: Mapping[str, Any], *, is_main: bool = True) -> None:
        """A cluster's nodes parse the Snakefile again, and take the plan from the main process's snapshot."""
        self.settings = validate(Settings, dict(config))
        self.file = find_study(self.settings.study, Path.cwd())
        self.results = (Path(self.settings.results).expanduser() / self.file.stem).resolve()
        self.plan = plan_file(self.file) if is_main else load_snapshot(self.results)
        self.device = self.plan.study.device if self.settings.device == "study" else self.settings.device

    def export_environment(self) -> None:
        """Rules name these variables and not their values, so a reinstall changes no rule's command."""
        scripts = WORKFLOW / "workflow_scripts"
        os.environ.update(
            PUBDEF_PYTHON=sys.executable, PUBDEF_SCRIPTS=str(scripts), PUBDEF_DEVICE=self.device
        )

    def pattern(self, rule: str) -> str:
        """Matches exactly the outputs that the plan gives this rule."""
        return (
            "|".join(re.escape(job.output) for job in self.plan.jobs.values() if job.rule == rule) or "(?!)"
        )

    def target(self, name: str) -> list[str]:
        if name in self.plan.unavailable:
            raise PubDefError(f"{name}: {self.plan.unavailable[name]}")
        return self.plan.targets[name]

    def start(self, pending: Iterable[str], *, local: bool) -> None:
        if self.plan.outline.missing:
            raise PubDefError(self.plan.outline.missing)
        save_snapshot(self.plan, self.results)
        (self.results / PENDING).unlink(missing_ok=True)
        if local and self.settings.work_ahead:
            write_json(self.results / PENDING, sorted(pending))
