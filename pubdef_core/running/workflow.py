"""One run of the workflow, as the Snakefile and its rules see it."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pubdef_core.artifacts import is_whole, partial_path, remove, withdraw, write_json
from pubdef_core.errors import PubDefError
from pubdef_core.locations import WORKFLOW
from pubdef_core.plan.whole import load_snapshot, plan_file, save_snapshot
from pubdef_core.running import gpus, owner, patterns, resources
from pubdef_core.running.job import PENDING
from pubdef_core.running.settings import RESULTS_VARIABLE, STUDY_VARIABLE, Settings, locate
from pubdef_core.study.messages import validate

LIGHT_JOBS_PER_GPU = 4
"""A light study's jobs spend their time starting up, and each leaves most of a GPU idle."""
_ACTIVE = re.compile(r"""['"`$\\%\x00-\x1f]""")
"""What a shell or sbatch acts on, in the paths that Snakemake puts into a submitted command."""


class Run:
    def __init__(self, config: Mapping[str, Any], *, is_main: bool = True) -> None:
        """A cluster's nodes parse the Snakefile again, and take the plan from the main process's snapshot."""
        self.settings = validate(Settings, dict(config))
        if RESULTS_VARIABLE in os.environ and STUDY_VARIABLE in os.environ:
            self.file, self.results = Path(os.environ[STUDY_VARIABLE]), Path(os.environ[RESULTS_VARIABLE])
        else:
            self.file, self.results = locate(self.settings.study, self.settings.results)
        if not is_main and owner.is_superseded(self.results):
            raise PubDefError(f"A later run has taken over {self.results}, and does this job itself.")
        self.plan = plan_file(self.file) if is_main else load_snapshot(self.results)
        self.device = self.plan.study.device if self.settings.device == "study" else self.settings.device
        self.gpus: list[str] | None = None
        """This machine's devices, once it is known that the jobs run here."""

    def export_environment(self) -> None:
        """Rules name these variables and not their values, so a reinstall changes no rule's command."""
        os.environ.update(
            {STUDY_VARIABLE: str(self.file), RESULTS_VARIABLE: str(self.results)},
            PUBDEF_PYTHON=sys.executable,
            PUBDEF_SCRIPTS=str(WORKFLOW / "workflow_scripts"),
            PUBDEF_DEVICE=self.device,
            PYTHONSAFEPATH="1",  # Or a job's `import tabulate` or `import train` would find our script.
        )
        # Bars that redraw themselves garble a terminal that jobs share.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    def pattern(self, rule: str) -> str:
        """Matches exactly the outputs that the plan gives this rule."""
        return patterns.exactly(job.output for job in self.plan.jobs.values() if job.rule == rule)

    def target(self, name: str) -> list[str]:
        if name in self.plan.unavailable:
            raise PubDefError(f"{name}: {self.plan.unavailable[name]}")
        return self.plan.targets[name]

    def unvouched(self, record: Callable[[str], object]) -> set[str]:
        """Outputs whose jobs must run though Snakemake sees no need, since a change there would go unnoticed.

        These are the ones that it has no `record` of, and the deleted ones that something was made from.
        """
        outputs = {*self.plan.jobs, *self.plan.makers} - set(self.plan.makers.values())
        present = {output for output in outputs if (self.results / output).exists()}
        used = outputs & {job.output for job in self.plan.needed(list(present))}
        return {output for output in present if not record(output)} | (used - present)

    @cached_property
    def light(self) -> bool:
        return resources.is_light(self.plan)

    @property
    def jobs_per_gpu(self) -> int:
        return self.settings.jobs_per_gpu or (LIGHT_JOBS_PER_GPU if self.light else 1)

    def needs(self, output: str, attempt: int = 1) -> resources.Needs:
        return resources.needs(
            self.plan,
            self.plan.jobs[output],
            light=self.light,
            on_gpu=self.device != "cpu" and self.gpus != [],
            attempt=attempt,
            max_runtime=self.settings.max_runtime,
        )

    def _check_paths(self) -> None:
        for path in (self.results, self.settings.study, self.settings.results, WORKFLOW):
            if found := _ACTIVE.search(str(path)):
                raise PubDefError(
                    f"{path} holds the character {found[0]!r}, which a cluster's shell would act on. "
                    "Use a path with no quotes, backslashes, $ or %."
                )

    def claim(self, *, local: bool) -> int:
        """Take the results over, and return how many jobs this machine's GPUs hold at once."""
        if not local:
            self._check_paths()
        os.environ[owner.RUN_VARIABLE] = owner.claim(self.results).token
        if not local:
            return 0
        self.gpus = [] if self.device == "cpu" else gpus.visible_gpus()
        os.environ[gpus.GPUS_VARIABLE] = ",".join(self.gpus)
        os.environ[gpus.SHARE_VARIABLE] = str(self.jobs_per_gpu)
        return len(self.gpus) * self.jobs_per_gpu

    def _check_devices(self, pending: Collection[str]) -> None:
        for output in pending:
            wanted = self.plan.jobs[output].cost.gpus
            if wanted and self.device == "cuda" and self.gpus == []:
                raise PubDefError(
                    "device: cuda was asked for, and torch finds no GPU here. Run where there is one, "
                    "submit with --profile slurm, or accept the CPU's speed with --config device=cpu."
                )
            if self.gpus and wanted > len(self.gpus):
                raise PubDefError(
                    f"{output} asks for gpus: {wanted}, and this machine has {len(self.gpus)}. Lower 'gpus'."
                )

    def start(self, pending: Collection[str], *, forced: Collection[str] = (), local: bool) -> None:
        """`pending` are the jobs that Snakemake will run, and `forced` those that the user insists on.

        Snakemake deletes a job's output before it runs the job. Withdrawn first, a whole artifact is kept,
        and its job only renames it if its recipe and its inputs' content turn out unchanged.
        """
        if self.plan.missing:
            raise PubDefError(self.plan.missing[0])
        self._check_devices(pending)
        save_snapshot(self.plan, self.results)
        # Last jobs first: if this is cut short, nothing is left in place without its inputs.
        for output in filter(set(pending).__contains__, reversed(self.plan.jobs)):
            folder = self.results / output
            if output not in forced:
                withdraw(folder)
            elif is_whole(partial_path(folder)):
                remove(partial_path(folder))
        (self.results / PENDING).unlink(missing_ok=True)
        if local and self.settings.work_ahead:
            write_json(self.results / PENDING, sorted(pending))
