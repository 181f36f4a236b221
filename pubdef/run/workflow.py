"""One run of the workflow, as the rules see it: the plan, each job's settings file, and starting a job."""

import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from pubdef.inputs.data.settings import DatasetInfo
from pubdef.locations import WORKFLOW
from pubdef.plan.job import REPORTS, Job
from pubdef.plan.needs import unmet_needs
from pubdef.plan.plan import Plan
from pubdef.plan.results import make_plan, plan_file
from pubdef.plan.search import checkpoint_of
from pubdef.report.console import VERDICT
from pubdef.run import gpus, lifeline, results_folder, workers
from pubdef.run.expiry import expired_outputs
from pubdef.run.narration import OUTLOOK, after_rung
from pubdef.run.resources import Resources
from pubdef.run.results_folder import LAST_RUN, LastRun, is_provisional
from pubdef.run.scripts import module_name
from pubdef.run.settings import RESULTS_VARIABLE, STUDY_VARIABLE, Settings, locate
from pubdef.study.identity import identity, resolved
from pubdef.study.schema import Study
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.progress import say
from pubdef_core.provenance import digest
from pubdef_core.validation import validate

SNAPSHOT = "study.json"
"""The study as the run began with it. A cluster's nodes read this, so an edit cannot disturb them."""
LIGHT_JOBS_PER_GPU = 4
"""A light study's jobs spend their time starting up, and each leaves most of a GPU idle."""
_UNSAFE = re.compile(r"""['"`$\\%\x00-\x1f]""")
"""What a shell or sbatch would act on, in the paths that Snakemake puts into a submitted command."""


class Context(TypedDict, total=False):
    """What the main process tells the others that read the Snakefile, through an environment variable."""

    session: int
    """Its session. A job in another session is on a cluster."""
    started: str
    """The run's token, once it has started."""
    forced: list[str]
    """The rules and outputs to compute anew. `*` stands for all."""


class Run:
    """One reading of the Snakefile. Making it plans the study, and `start` takes the results folder over.

    An `imported` workflow shares its config with another, and stays in that one's working folder.
    """

    def __init__(self, config: Mapping[str, Any], *, imported: bool, dry: bool = False) -> None:
        if imported:
            config = {key: value for key, value in config.items() if key in Settings.model_fields}
        self.settings = validate(Settings, dict(config))
        self.file, self.results = self._locate(imported)
        self.prefix = Path()
        """The start of every path in the rules."""
        if imported:
            self.prefix = Path(self.settings.results).expanduser() / self.file.stem
        lifeline.watch()

        self._variable = f"PUBDEF_RUN_{digest(str(self.results))[:12]}"
        self.is_main = self._variable not in os.environ
        """False on a cluster's node, which reads the Snakefile again."""
        if self.is_main:
            os.environ[self._variable] = json.dumps(Context(session=os.getsid(0)))
        self.context: Context = json.loads(os.environ[self._variable])
        self.waits = self.is_main and not dry
        """Whether it sees checkpoints finish. A dry run and a cluster's node go by those that are stored."""

        self.plan = self._plan()
        self.device = self.settings.device
        if self.device == "study":
            self.device = self.plan.study.device
        self.resources = Resources(self.plan, self.device, self.settings)
        self.digest = digest(resolved(identity(self.plan.study)), self.plan.dataset.signature)

        results_folder.require_own(self.file, self.results)
        self.results.mkdir(parents=True, exist_ok=True)
        if self.waits:
            write_json(self.results / results_folder.GATE, self.settings.fail_below)
        elif self.plan.search:
            self.plan.search.follow_stored(self.results)
        self.expired: set[Path] = set()
        """The outputs that are stale although their fingerprint is unchanged."""
        if self.is_main:
            self.expired = expired_outputs(self.plan, self.results, self._preload(self.plan.jobs.values()))
        self.withdraws = self._reports_are_stale(imported)

        self._jobs: dict[Path, tuple[Path, Job]] = {}
        """The outputs and jobs that Snakemake has looked up, by settings file."""
        self._rewritten: set[str] = set()
        """The scripts of the jobs whose settings file this run has written."""
        self._kept: set[Path] = set()
        self._has_started = False

        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # Jobs share a terminal.
        if not imported:
            os.environ[STUDY_VARIABLE] = str(self.file)
            os.environ[RESULTS_VARIABLE] = str(self.results)
        if self.waits:
            OUTLOOK.update(self.plan, self.results)

    def _locate(self, imported: bool) -> tuple[Path, Path]:
        """Return the study's file and its results folder."""
        if not imported and RESULTS_VARIABLE in os.environ and STUDY_VARIABLE in os.environ:
            return Path(os.environ[STUDY_VARIABLE]), Path(os.environ[RESULTS_VARIABLE])
        return locate(self.settings.study, self.settings.results)

    def _plan(self) -> Plan:
        """Plan the study's file. Within a run that has started, plan the snapshot that it took."""
        gate = self.settings.model_dump(include={"fail_below", "judged"})
        if "started" not in self.context:
            return plan_file(self.file, **gate)
        saved = json.loads((self.results / SNAPSHOT).read_bytes())
        if self.context["started"] != results_folder.last_run(self.results).get("started"):
            raise PubDefError(f"A later run has taken over {self.results}, and does this job itself.")
        return make_plan(Study(**saved["study"]), DatasetInfo(**saved["outline"]), **gate)

    def _reports_are_stale(self, imported: bool) -> bool:
        """Whether the study has changed since the last run, or a stored output has expired."""
        if any((self.results / path).exists() for path in self.expired):
            return True
        last = results_folder.last_run(self.results)
        if imported and not last:  # A workflow that imports this one may never call `start`.
            return False
        return last.get("study") != self.digest

    def follow_search(self, finished: Callable[[Path], Path], until: int | None) -> None:
        """Plan the jobs up to rung `until`. `finished` gives a checkpoint's folder, or waits for it."""
        search = self.plan.search
        if not (search and self.waits):
            return
        before = search.known[-1]
        try:
            search.follow(finished, until)
        finally:
            if search.known[-1] is not before:
                OUTLOOK.update(self.plan, self.results)

    def show_rung(self, folder: Path) -> None:
        """Print a checkpoint's provisional verdict, and put its report in view."""
        assert self.plan.search
        say(after_rung(self.plan.search.ladder, folder))
        results_folder.show_report(folder, self.results)

    def settings_file(self, output: Path, job: Job) -> Path:
        """Return the input by which Snakemake sees a change in a job's settings, and write it if need be.

        Other settings have another hash, and so make a new file. A stale output gets its file written anew,
        with a new token, since Snakemake overlooks the time of a small file whose checksum is the same.
        """
        file = job.settings_file(output)
        if self.prefix / file not in self._jobs:
            self._jobs[self.prefix / file] = (output, job)
            if (self.is_main and self._is_stale(output, job)) or not (self.results / file).exists():
                shown = resolved(identity(job.settings))
                write_json(self.results / file, shown | {"token": secrets.token_hex(8)})
                self._rewritten.add(job.script)
        return self.prefix / file

    def _is_stale(self, output: Path, job: Job) -> bool:
        """Whether a job must run even if its settings are the same."""
        if job.script in REPORTS and (self.withdraws or is_provisional(self.results)):
            return True
        return output in self.expired or not (self.results / output).exists()

    def report_needs(self) -> None:
        """Say what would stop a real run. This is for a dry run, which never calls `start`."""
        for need in unmet_needs(self.plan, self.results):
            print(f"A run cannot start yet: {need}", file=sys.stderr)

    def start(self, forced: Iterable[str], *, on_cluster: bool) -> None:
        """Take the results folder over. `forced` names rules and outputs, and `*` stands for all."""
        needs = unmet_needs(self.plan, self.results)
        if needs:
            raise PubDefError("\n".join(needs))
        if on_cluster:
            self._require_safe_paths()
        elif self.device == "auto":
            problem = gpus.unusable()
            if problem:
                print(f"Warning: {problem}", file=sys.stderr)

        self.lock = results_folder.lock(self.results, "run")
        if self.withdraws:
            results_folder.withdraw_reports(self.results)
        self._show_last_rung()
        self._record_start(forced)
        results_folder.release_kept(self.results)
        for output in self.expired:
            results_folder.discard_copies(self.results, output)
        self._has_started = True

    def _require_safe_paths(self) -> None:
        for path in (self.results, self.settings.study, self.settings.results, WORKFLOW):
            found = _UNSAFE.search(str(path))
            if found:
                raise PubDefError(
                    f"{path} holds the character {found[0]!r}, which a cluster's shell would act on. "
                    "Use a path with no quotes, backslashes, $ or %."
                )

    def _record_start(self, forced: Iterable[str]) -> None:
        """Leave what a cluster's nodes and the next run need to know of this one."""
        token = secrets.token_hex(8)
        self.context["started"] = token
        self.context["forced"] = [os.path.relpath(name) for name in forced]
        os.environ[self._variable] = json.dumps(self.context)
        origin = results_folder.origin(self.file, self.results)
        write_json(self.results / LAST_RUN, LastRun(study=self.digest, origin=origin, started=token))
        snapshot = {"study": self.plan.study.settings(), "outline": self.plan.dataset.settings()}
        write_json(self.results / SNAPSHOT, snapshot)

    def keep(self, output: Path) -> None:
        """Set aside the present output of a job that is about to run, so that the job can take it back.

        An expired output is not kept, because it is stale although its fingerprint is unchanged.
        """
        if self._has_started and output not in self.expired and output not in self._kept:
            self._kept.add(output)
            results_folder.keep_output(self.results, output)

    def _show_last_rung(self) -> None:
        """Put the latest provisional report in view, if the search goes on from earlier rungs."""
        if not self.plan.search or (self.results / VERDICT).exists():
            return
        passed = self.plan.search.known[:-1]
        if passed and passed[-1].rung:
            results_folder.show_report(self.results / checkpoint_of(passed[-1].rung), self.results)

    def _jobs_to_come(self) -> list[Job]:
        """List the jobs that this run may start."""
        if self.plan.search:  # Snakemake has not yet looked up those above the next checkpoint.
            jobs = list(self.plan.jobs.values())
        else:
            jobs = [job for _, job in list(self._jobs.values())]
        if self._rewritten and self._rewritten <= set(REPORTS):
            return [job for job in jobs if job.script in REPORTS]
        return jobs

    def _preload(self, jobs: Collection[Job]) -> list[str] | None:
        """Name the modules that these jobs import, for the fork server. None means that there is none."""
        if not (self.settings.work_ahead and self.is_main):
            return None
        hubs = {job["spec"].hub for job in jobs if job.script == "fetch_model"} & {"timm", "huggingface"}
        modules = sorted({module_name(job.script) for job in jobs})
        modules += [f"pubdef.inputs.hubs.{hub}" for hub in hubs]
        if any(job.script in ("train", "fit_head") for job in jobs):
            modules.append("torch._dynamo")  # An optimiser imports it.
        if sys.modules["__main__"].__spec__ is None:
            modules.append("snakemake.cli")  # Each child runs the imports of the `snakemake` script.
        return modules

    def run_job(
        self,
        script: str,
        inputs: Collection[Path],
        settings: Path,
        names: Collection[str],
        log: Path,
        threads: int,
    ) -> None:
        """Run the job that has this settings file. `names` are those of its rule and its outputs."""
        output, job = self._jobs[settings]
        assert script == f"workflow_scripts/{job.script}.py", f"The plan makes {output} with {job.script}."
        for path in job.reads:
            assert self.prefix / path in inputs, f"The rule for {output} lacks the input {path}."
        worker = workers.Worker(
            job=job,
            output=output,
            results=self.results,
            log=log.relative_to(self.prefix),
            threads=threads,
            device=self.resources.device_for(job.cost),
            jobs_per_gpu=self._jobs_per_gpu(),
            forced=self._is_forced(names),
        )
        self.keep(output)  # For a caller that leaves the old output in place, as Snakemake does not.
        self._forget_others(output, settings)
        workers.run(worker, self._preload(self._jobs_to_come()))
        self._forget_others(output, settings)  # A dry run may have written one meanwhile.

    def _jobs_per_gpu(self) -> int | None:
        """Return how many jobs may share a GPU, or None on a cluster, which deals GPUs out itself."""
        if self.context["session"] != os.getsid(0):
            return None
        if self.settings.jobs_per_gpu:
            return self.settings.jobs_per_gpu
        if self.resources.light:
            return LIGHT_JOBS_PER_GPU
        return 1

    def _is_forced(self, names: Collection[str]) -> bool:
        forced = self.context.get("forced", [])
        return "*" in forced or any(os.path.relpath(name) in forced for name in names)

    def _forget_others(self, output: Path, settings: Path) -> None:
        """Delete the output's other settings files, so that a return to one makes a file that is newer."""
        for other in (self.results / "settings" / output).glob("*.json"):
            if other.name != settings.name:
                other.unlink()
