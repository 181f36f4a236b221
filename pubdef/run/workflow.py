"""One run of the workflow, as the rules see it: the plan, each job's settings file, and starting a job."""

import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pubdef.inputs.data.settings import DatasetInfo
from pubdef.locations import WORKFLOW
from pubdef.plan.job import REPORTS, Job
from pubdef.plan.needs import unmet_needs
from pubdef.plan.plan import TASK, Plan
from pubdef.plan.results import make_plan, plan_file
from pubdef.plan.search import checkpoint_of, scores_of
from pubdef.report.console import VERDICT
from pubdef.run import gpus, lifeline, results_folder, workers
from pubdef.run.narration import OUTLOOK, after_rung
from pubdef.run.resources import Resources
from pubdef.run.results_folder import LAST_RUN, is_provisional
from pubdef.run.scripts import module_name
from pubdef.run.settings import RESULTS_VARIABLE, STUDY_VARIABLE, Settings, locate
from pubdef.study.identity import identity, resolved
from pubdef.study.schema import Study
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.progress import say, status_line
from pubdef_core.provenance import digest
from pubdef_core.validation import validate

SNAPSHOT = "study.json"
"""A cluster's nodes read it and not the study file, so editing that cannot disturb a run in progress."""
LIGHT_JOBS_PER_GPU = 4
"""A light study's jobs spend their time starting up, and each leaves most of a GPU idle."""
_ACTIVE = re.compile(r"""['"`$\\%\x00-\x1f]""")
"""What a shell or sbatch acts on, in the paths that Snakemake puts into a submitted command."""


class Run:
    def __init__(self, config: Mapping[str, Any], *, imported: bool, dry: bool = False) -> None:
        """An `imported` workflow shares its config with another, and stays in that one's folder."""
        own = {key: value for key, value in config.items() if key in Settings.model_fields or not imported}
        self.settings = settings = validate(Settings, own)
        if not imported and RESULTS_VARIABLE in os.environ and STUDY_VARIABLE in os.environ:
            self.file, self.results = Path(os.environ[STUDY_VARIABLE]), Path(os.environ[RESULTS_VARIABLE])
        else:
            self.file, self.results = locate(settings.study, settings.results)
        self.prefix = Path(settings.results).expanduser() / self.file.stem if imported else Path()
        """Starts every path in the rules."""
        lifeline.watch()
        self._variable = f"PUBDEF_RUN_{digest(str(self.results))[:12]}"
        self.is_main = self._variable not in os.environ
        """A cluster's nodes read the Snakefile again, and learn of the run from that variable."""
        self.context = json.loads(
            os.environ.setdefault(self._variable, json.dumps({"session": os.getsid(0)}))
        )
        gate = settings.model_dump(include={"fail_below", "judged"})
        self.plan = self._snapshot(gate) if "started" in self.context else plan_file(self.file, **gate)
        self.device = self.plan.study.device if settings.device == "study" else settings.device
        self.resources = Resources(self.plan, self.device, settings)
        results_folder.require_own(self.file, self.results)
        self.results.mkdir(parents=True, exist_ok=True)
        self.digest = digest(resolved(identity(self.plan.study)), self.plan.dataset.signature)
        self.waits = self.is_main and not dry
        """Whether it sees checkpoints finish. A dry run and a cluster's node go by those that are stored."""
        if self.waits:
            write_json(self.results / results_folder.GATE, settings.fail_below)
        if self.plan.search and not self.waits:
            self.plan.search.follow_stored(self.results)
        self.expired = self._expired() if self.is_main else set()
        last = results_folder.last_run(self.results)
        # A workflow that imports this one may never call `start`, and then there is no last run.
        changed = last.get("study") != self.digest and bool(last or not imported)
        self.withdraws = changed or any((self.results / path).exists() for path in self.expired)
        self._jobs: dict[Path, tuple[Path, Job]] = {}
        """Those that Snakemake has looked up, with their outputs, by settings file."""
        self._rewritten: set[str] = set()
        self._kept: set[Path] = set()
        self._has_started = False
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # Jobs share a terminal.
        if self.waits:
            OUTLOOK.update(self.plan, self.results)
        if not imported:
            os.environ.update({STUDY_VARIABLE: str(self.file), RESULTS_VARIABLE: str(self.results)})

    def _snapshot(self, gate: Mapping[str, Any]) -> Plan:
        saved = json.loads((self.results / SNAPSHOT).read_bytes())
        if self.context["started"] != results_folder.last_run(self.results).get("started"):
            raise PubDefError(f"A later run has taken over {self.results}, and does this job itself.")
        return make_plan(Study(**saved["study"]), DatasetInfo(**saved["outline"]), **gate)

    def _expired(self) -> set[Path]:
        """The scores of `predict` functions, and the models and images whose code or download has changed."""
        doubtful = {
            path: job["spec"]
            for path, job in self.plan.made_by("fetch_model").items()
            # A public source stays a model that an attacker may have, whatever is published later.
            if job["spec"].may_read_files or (job["spec"].is_unpinned and "models" not in path.parts[:2])
        }
        saved = {
            str(path): spec.settings() for path, spec in doubtful.items() if (self.results / path).exists()
        }
        images: set[Path] = set()
        owner = self.plan.study.owner
        if owner and owner.preprocess:
            images = {TASK, *self.plan.made_by("prepare_data")}
            saved[str(TASK)] = {"spec": self.plan.study.data.settings(), "owner": owner.settings()}
        unchanged: list[Path] = []
        if saved and (self.results / TASK).exists():
            with status_line(lambda: "checking whether the model or its images have changed"):
                unchanged = workers.probe(saved, self.results, self._preload(self.plan.jobs.values()))
        return self._asked_anew() | (doubtful.keys() | images) - set(unchanged)

    def _asked_anew(self) -> set[Path]:
        """Every score of a `predict` function, on any rung that a search may come to."""
        scorings = self.plan.made_by("score").items()
        asked = {path: job["model"] for path, job in scorings if self.plan.is_function(job["model"])}
        rungs = range(1, len(self.plan.search.ladder.rungs) + 1) if self.plan.search else ()
        return {*asked, *(scores_of(rung, model.name) for rung in rungs for model in asked.values())}

    def follow_search(self, finished: Callable[[Path], Path], until: int | None) -> None:
        """`finished` gives the folder of a rung's checkpoint, or makes Snakemake wait for it."""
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
        """The input by which Snakemake sees a change: other settings have another hash, and so a new file.

        It is also written anew where the output is gone or has expired. The token then defeats the checksum
        by which Snakemake overlooks a small file's time.
        """
        file = job.settings_file(output)
        if self.prefix / file not in self._jobs:
            self._jobs[self.prefix / file] = output, job
            withdrawn = job.script in REPORTS and (self.withdraws or is_provisional(self.results))
            stale = withdrawn or output in self.expired or not (self.results / output).exists()
            if (stale and self.is_main) or not (self.results / file).exists():
                shown = resolved(identity(job.settings))
                write_json(self.results / file, shown | {"token": secrets.token_hex(8)})
                self._rewritten.add(job.script)
        return self.prefix / file

    def report_needs(self) -> None:
        """In a dry run, which never calls `start`: say what would stop a real one."""
        for need in unmet_needs(self.plan, self.results):
            print(f"A run cannot start yet: {need}", file=sys.stderr)

    def start(self, forced: Iterable[str], *, on_cluster: bool) -> None:
        """Take the results over. `forced` names rules and outputs, and `*` stands for all."""
        if needs := unmet_needs(self.plan, self.results):
            raise PubDefError("\n".join(needs))
        if self.device == "auto" and not on_cluster and (problem := gpus.unusable()):
            print(f"Warning: {problem}", file=sys.stderr)
        for path in (self.results, self.settings.study, self.settings.results, WORKFLOW):
            if on_cluster and (found := _ACTIVE.search(str(path))):
                raise PubDefError(
                    f"{path} holds the character {found[0]!r}, which a cluster's shell would act on. "
                    "Use a path with no quotes, backslashes, $ or %."
                )
        self.lock = results_folder.lock(self.results, "run")
        if self.withdraws:
            results_folder.withdraw_reports(self.results)
        self._show_last_rung()
        self.context |= {"started": secrets.token_hex(8), "forced": list(map(os.path.relpath, forced))}
        os.environ[self._variable] = json.dumps(self.context)
        record = {"study": self.digest, "origin": results_folder.origin(self.file, self.results)}
        write_json(self.results / LAST_RUN, record | {"started": self.context["started"]})
        write_json(
            self.results / SNAPSHOT,
            {"study": self.plan.study.settings(), "outline": self.plan.dataset.settings()},
        )
        results_folder.release_kept(self.results)
        for output in self.expired:
            results_folder.discard_copies(self.results, output)
        self._has_started = True

    def keep(self, output: Path) -> None:
        """Set aside the present output of a job that is about to run, so that the job can take it back.

        An expired output is not kept, because it is stale although its fingerprint is unchanged.
        """
        if self._has_started and output not in self.expired and output not in self._kept:
            self._kept.add(output)
            results_folder.keep_output(self.results, output)

    def _show_last_rung(self) -> None:
        """A search that goes on from earlier rungs has a verdict from its start."""
        passed = self.plan.search.known[:-1] if self.plan.search else []
        if passed and passed[-1].rung and not (self.results / VERDICT).exists():
            results_folder.show_report(self.results / checkpoint_of(passed[-1].rung), self.results)

    def _jobs_to_come(self) -> list[Job]:
        """Above a search's first checkpoint, Snakemake has not looked any up yet."""
        jobs = (
            list(self.plan.jobs.values())
            if self.plan.search
            else [job for _, job in list(self._jobs.values())]
        )
        if self._rewritten and self._rewritten <= set(REPORTS):
            return [job for job in jobs if job.script in REPORTS]
        return jobs

    def _preload(self, jobs: Collection[Job]) -> list[str] | None:
        """The modules that these jobs import."""
        if not (self.settings.work_ahead and self.is_main):
            return None
        hubs = {job["spec"].hub for job in jobs if job.script == "fetch_model"} & {"timm", "huggingface"}
        modules = [*sorted({module_name(job.script) for job in jobs})]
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
        """`names` are the rule's and its outputs', by which the job may have been forced."""
        output, job = self._jobs[settings]
        assert script == f"workflow_scripts/{job.script}.py", f"The plan makes {output} with {job.script}."
        assert all(self.prefix / path in inputs for path in job.reads), (
            f"The rule for {output} lacks an input."
        )
        jobs_per_gpu = self.settings.jobs_per_gpu or (LIGHT_JOBS_PER_GPU if self.resources.light else 1)
        worker = workers.Worker(
            job,
            output,
            self.results,
            log.relative_to(self.prefix),
            threads,
            self.resources.device_for(job.cost),
            jobs_per_gpu if self.context["session"] == os.getsid(0) else None,
            forced=not {"*", *map(os.path.relpath, names)}.isdisjoint(self.context.get("forced", ())),
        )
        self.keep(output)  # For a caller that leaves the old output in place, as Snakemake does not.
        self._forget_others(output, settings)
        workers.run(worker, self._preload(self._jobs_to_come()))
        self._forget_others(output, settings)  # A dry run may have written one meanwhile.

    def _forget_others(self, output: Path, settings: Path) -> None:
        """Changing to any other settings must make a file that is newer than the output."""
        for other in (self.results / "settings" / output).glob("*.json"):
            if other.name != settings.name:
                other.unlink()
