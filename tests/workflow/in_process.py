"""Stands in for Snakemake behind the `pubdef` command, and runs the same jobs in the test's own process.

A launch starts a process for each job. What Snakemake itself does is left to the tests that use `launch`.
"""

import os
import sys
from contextlib import chdir
from itertools import takewhile
from unittest.mock import patch

from matplotlib.figure import Figure

from pubdef.artifacts import remove
from pubdef.plan.results import PAGE
from pubdef.report.console import closing_words
from pubdef.run import lifeline, workers
from pubdef.run.results_folder import release_kept
from pubdef.run.workflow import Run
from pubdef_core.errors import PubDefError
from workflow_scripts import climb
from workflow_scripts.fetch_model import unchanged


def install(monkeypatch):
    monkeypatch.setattr(lifeline, "run", snakemake)
    monkeypatch.setattr(workers, "run", lambda worker, preload: worker._make())
    monkeypatch.setattr(workers, "probe", probe)
    skip_drawing(monkeypatch)


def skip_drawing(monkeypatch):
    """Figures and provisional pages are empty files. Drawing one takes as long as several toy jobs."""
    monkeypatch.setattr(climb, "write_report", lambda results, file, games: file.touch())
    monkeypatch.setattr(Figure, "savefig", lambda figure, file, **options: file.touch())


def probe(saved, results, preload):
    with chdir(results):
        return unchanged(saved)


def config_of(command):
    words = command[command.index("--config") + 1 :] if "--config" in command else []
    return dict(word.split("=", 1) for word in takewhile(lambda word: not word.startswith("-"), words))


def make(run, output, made):
    """Every job is started. One whose output still stands takes it back, as it does under Snakemake."""
    if output not in made:
        job = run.plan.jobs[output]
        if job.waits_for_search:
            run.follow_search(lambda rung: make(run, rung, made), job["rung"])
        job = run.plan.jobs[output]
        for needed in (*job.checks, *job.reads):
            make(run, needed, made)
        if output in run.expired:
            remove(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        script = f"workflow_scripts/{job.script}.py"
        run.run_job(script, job.reads, run.settings_file(output, job), [], "logs" / output, 1)
        if job.script == "climb":
            run.show_rung(output)
        made.add(output)
    return output


def snakemake(command, environment, seconds=None):
    with patch.dict(os.environ, environment):
        run = Run(config_of(command), imported=False)
        run.start([], on_cluster=False)
        with run.lock, chdir(run.results):
            try:
                make(run, PAGE, set())
            except PubDefError as error:
                print(f"Error: {error}", file=sys.stderr)
                return 1
            finally:
                release_kept(run.results)
    print(closing_words(run.results))
    return 0
