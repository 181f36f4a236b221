"""One run of the workflow, as the Snakefile and its rules see it."""

import json
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pubdef_core import artifacts
from pubdef_core.errors import PubDefError
from pubdef_core.locations import WORKFLOW
from pubdef_core.plan.definitions import Download
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.results import plan_file, results
from pubdef_core.provenance import digest
from pubdef_core.running import gpus, options, script, staleness
from pubdef_core.running.context import PRIVATE, Context
from pubdef_core.running.job import KEPT
from pubdef_core.running.resources import Resources
from pubdef_core.running.settings import RESULTS_VARIABLE, STUDY_VARIABLE, Settings, locate
from pubdef_core.study.data import Outline
from pubdef_core.study.extras import require_packages
from pubdef_core.study.identity import identity, own_functions, resolved
from pubdef_core.study.messages import validate
from pubdef_core.study.schema import Study

SNAPSHOT = "study.json"
"""A cluster's nodes read it and not the study file, so editing that cannot disturb a run in progress."""
LIGHT_JOBS_PER_GPU = 4
"""A light study's jobs spend their time starting up, and each leaves most of a GPU idle."""
_ACTIVE = re.compile(r"""['"`$\\%\x00-\x1f]""")
"""What a shell or sbatch acts on, in the paths that Snakemake puts into a submitted command."""


class Run:
    def __init__(self, config: Mapping[str, Any], *, imported: bool) -> None:
        """An `imported` workflow shares its config with another, and stays in that one's folder."""
        own = {key: value for key, value in config.items() if key in Settings.model_fields or not imported}
        self.settings = settings = validate(Settings, own)
        if not imported and RESULTS_VARIABLE in os.environ and STUDY_VARIABLE in os.environ:
            self.file, self.results = Path(os.environ[STUDY_VARIABLE]), Path(os.environ[RESULTS_VARIABLE])
        else:
            self.file, self.results = locate(settings.study, settings.results)
        self.prefix = Path(settings.results).expanduser() / self.file.stem if imported else Path()
        """Starts every path in the rules."""
        self.inherited = Context.inherited(self.results)
        """Set on a cluster's nodes, which read the Snakefile again."""
        self.server: subprocess.Popen[bytes] | None = None
        self.submits = options.submits(sys.argv[1:])
        self.plan = self._snapshot() if self.inherited and self.inherited.started else plan_file(self.file)
        self.device = self.plan.study.device if settings.device == "study" else settings.device
        on_gpu = self.device == "cuda" or (self.device == "auto" and (self.submits or gpus.has_driver()))
        self.resources = Resources(self.plan, on_gpu=on_gpu, max_runtime=settings.max_runtime)
        staleness.require_own(self.file, self.results)
        self.results.mkdir(parents=True, exist_ok=True)
        # Rules name these variables and not their values, so a reinstall changes no rule's command.
        os.environ.update(PUBDEF_PYTHON=sys.executable, PUBDEF_SCRIPTS=str(WORKFLOW / "workflow_scripts"))
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # Jobs share a terminal.
        if not imported:
            os.environ.update({STUDY_VARIABLE: str(self.file), RESULTS_VARIABLE: str(self.results)})

    def _snapshot(self) -> Plan:
        saved = json.loads((self.results / SNAPSHOT).read_bytes())
        if self.inherited and self.inherited.started != (self.results / PRIVATE / "started").read_text():
            raise PubDefError(f"A later run has taken over {self.results}, and does this job itself.")
        results(plan := Plan(Study(**saved["study"]), Outline(**saved["outline"])))
        return plan

    def _downloads(self) -> dict[Path, Download]:
        return {path: model for path, model in self.plan.models.items() if isinstance(model, Download)}

    def inspect(self) -> Path:
        """Bring Snakemake's view up to date, before it builds the graph. Returns the first rule's input."""
        marker, study = staleness.records_marker(self.results, renew=not self.inherited), self.plan.study
        if self.inherited:
            self.context = self.inherited
            return marker
        code = {path: m.spec for path, m in self._downloads().items() if m.spec.may_read_files}
        asked = [path for path, scoring in self.plan.scorings.items() if self.plan.is_function(scoring.model)]
        expiry = staleness.expire(self.results, [*asked, *staleness.changed_code(self.results, code)])
        self.context = Context(
            study=digest(resolved(identity(study)), self.plan.outline.signature, expiry),
            origin=staleness.origin(self.file, self.results),
            records=json.loads(marker.read_bytes())["records"],
            device=self.device,
            jobs_per_gpu=self.settings.jobs_per_gpu or (LIGHT_JOBS_PER_GPU if self.resources.light else 1),
            session=os.getsid(0),
            forced=options.forced(sys.argv[1:]),
            functions=own_functions(study),
        )
        self.context.export(self.results)
        return marker

    def start(self) -> None:
        """Take the results over. The lock ends with this process, however that ends."""
        if self.plan.missing:
            raise PubDefError(self.plan.missing[0])
        require_packages(
            m.spec for path, m in self._downloads().items() if not (self.results / path).exists()
        )
        if self.device == "auto" and not self.submits and (problem := gpus.unusable()):
            print(f"Warning: {problem}", file=sys.stderr)
        for path in (self.results, self.settings.study, self.settings.results, WORKFLOW):
            if (found := _ACTIVE.search(str(path))) and self.submits:
                raise PubDefError(
                    f"{path} holds the character {found[0]!r}, which a cluster's shell would act on. "
                    "Use a path with no quotes, backslashes, $ or %."
                )
        try:
            self.lock = FileLock(self.results / PRIVATE / "run.lock", timeout=0).acquire()
        except Timeout:
            problem = f"Another run is using {self.results}."
            raise PubDefError(f"{problem} Wait for it, stop it, or choose another results folder.") from None
        (self.results / PRIVATE / "started").write_text(started := secrets.token_hex(8))
        snapshot = {"study": self.plan.study.settings(), "outline": self.plan.outline.settings()}
        artifacts.write_json(self.results / SNAPSHOT, snapshot)
        self.context.model_copy(update={"started": started}).export(self.results)
        self._release_kept()
        for folder in artifacts.artifacts(self.results):
            artifacts.link_tree(folder, self.results / KEPT / folder.relative_to(self.results), stamped=True)
        if self.settings.work_ahead and sys.platform == "linux":
            hubs = {download.spec.hub for download in self._downloads().values()}
            self.server = script.start_server(hubs & {"timm", "huggingface"})

    def finish(self) -> None:
        self._release_kept()
        if self.server:
            self.server.communicate()

    def _release_kept(self) -> None:
        """What Snakemake deleted for a job that never began waits for that job as its `.partial`."""
        for kept in list(artifacts.artifacts(self.results / KEPT)):
            output = self.results / kept.relative_to(self.results / KEPT)
            if not output.exists() and not artifacts.partial_path(output).exists():
                artifacts.move(kept, artifacts.partial_path(output))
        artifacts.remove(self.results / KEPT)
