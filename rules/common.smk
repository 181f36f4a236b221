# Plans the study, and gives the rules their input functions. PLAN.jobs holds one record for each output.

import atexit
import os
import re
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pubdef_core.errors import PubDefError
from pubdef_core.errors import no_room
from pubdef.plan.job import Cost
from pubdef.plan.job import paths_in
from pubdef.plan.papers.targets import NAMES as PAPER_TARGETS
from pubdef.plan.papers.targets import Papers
from pubdef.plan.results import SUMMARY
from pubdef.plan.results import TABLES
from pubdef.plan.results import job_for
from pubdef.plan.results import naming
from pubdef.report.console import closing_words
from pubdef.run.results_folder import release_kept
from pubdef.run.workflow import Run

STARTED = time.time()
IMPORTED = bool(__name__)  # It is empty in the main Snakefile, and a module's name in a module.


@contextmanager
def plain_errors():
    """Print just the message of a user's mistake, and exit. Snakemake would wrap it in a trace."""
    try:
        yield
    except (PubDefError, OSError) as error:
        print(f"Error: {no_room(error, 'the results') or error}", file=sys.stderr, flush=True)
        os._exit(2)


with plain_errors():
    RUN = Run(config, imported=IMPORTED, dry=workflow.output_settings.dryrun)
    PLAN = RUN.plan
    OUT = RUN.prefix
    with naming(RUN.file):
        PAPERS = Papers(PLAN)

if workflow.output_settings.dryrun:
    atexit.register(RUN.report_needs)  # Below Snakemake's table, which may be long.


if not IMPORTED:
    os.chdir(RUN.results)  # Under --directory, Snakemake ignores the line below.

    workdir: RUN.results


wildcard_constraints:
    source="[^/]+",
    defense="[^/]+",
    attack="[^/]+",
    result="[^/]+",


def finished_rung(folder):
    return Path(checkpoints.climb.get(rung=folder.name).output[0])


class Planned:
    """Input functions that look a rule's job up in the plan, by the pattern of its output."""

    def __init__(self, pattern):
        self.pattern = pattern
        self.resources = {name: partial(self.resource, name) for name in RUN.resources.asked(Cost(), 1)}

    def output(self, wildcards):
        return Path(self.pattern.format(**wildcards))

    def planned(self, wildcards):
        """Return the job as it is planned now. In a search, its inputs may yet change."""
        with plain_errors():
            if "result" in wildcards.keys():
                PAPERS.folders(wildcards.result)  # Says why, if the study cannot make it.
            return job_for(PLAN, self.output(wildcards))

    def job(self, wildcards):
        """Return the job. In a search, first wait for the rungs that decide what it reads."""
        job = self.planned(wildcards)
        if job.waits_for_search:
            with plain_errors():
                RUN.follow_search(finished_rung, until=job.extras["rung"])
        return self.planned(wildcards)

    def input(self, name):
        return lambda wildcards: [OUT / path for path in paths_in(self.job(wildcards)[name])]

    def checks(self, wildcards):
        """List the checks of clean accuracy that must pass before the job starts."""
        # They are not ancient(), since a check that reruns would then hide every change behind it.
        return [OUT / path for path in self.planned(wildcards).checks]

    def settings(self, wildcards):
        """Return settings/<output>/<hash>.json, which holds every setting that decides the result."""
        job = self.job(wildcards)
        with plain_errors():
            return RUN.settings_file(self.output(wildcards), job)

    def threads(self, wildcards):
        return RUN.resources.threads(self.planned(wildcards).cost)

    def resource(self, name, wildcards, attempt):
        # Resources may depend on the inputs, so Snakemake asks for them once a job is ready to run, and before
        # it deletes the job's old output. No other hook comes between the two.
        with plain_errors():
            RUN.keep(self.output(wildcards))
        return RUN.resources.asked(self.planned(wildcards).cost, attempt)[name]


def made_by(script, pattern="(.+)"):
    """Return a wildcard constraint that allows the outputs of one script, or what `pattern` captures of them."""
    found = (re.fullmatch(pattern, str(path)) for path in PLAN.made_by(script))
    return "|".join(re.escape(match[1]) for match in found if match) or "(?!)"


def paper_folders(target):
    def folders(wildcards):
        with plain_errors():
            return [OUT / folder for folder in PAPERS.folders(target)]

    return folders


def run_script(script, rule, input, output, log, threads):
    """Call the script's function with the planned job's arguments, in a process that has imported torch."""
    RUN.run_job(script, set(map(Path, input)), Path(input.settings), [rule, *output], Path(log[0]), threads)


def forced():
    """List the rules and outputs that -R, --force or --forceall ask to compute anew."""
    asked = workflow.dag_settings
    if asked.forceall:
        return ["*"]
    if asked.forcetargets:
        return [*asked.forcerun, *asked.targets]
    return list(asked.forcerun)
