import os
import sys
from contextlib import contextmanager
from functools import cache

from snakemake.io import IOFile

from pubdef_core.errors import PubDefError
from pubdef_core.running.space import no_room
from pubdef_core.running.workflow import Run


@contextmanager
def plain_errors():
    """A user's mistake gets its message and nothing else. Snakemake would wrap any exception in a trace."""
    try:
        yield
    except (PubDefError, OSError) as error:
        print(f"Error: {no_room(error, 'the results') or error}", file=sys.stderr, flush=True)
        os._exit(2)


with plain_errors():
    RUN = Run(config, is_main=workflow.is_main_process)
    RUN.results.mkdir(parents=True, exist_ok=True)
RUN.export_environment()
FORCED_FILES = set()


@cache
def prepare():
    """Called as Snakemake first asks for a job's inputs.

    Only then is it known whether jobs will run, and Snakemake has not yet looked at its locks.
    """
    # An artifact is whole or absent, so a job that was killed is always safe to take up again.
    workflow.dag_settings.force_incomplete = True
    # The user's, before Snakemake adds what was killed and the lines below what it cannot vouch for.
    FORCED_FILES.update(workflow.dag.forcefiles)
    if workflow.is_main_process:
        unvouched = RUN.unvouched(lambda path: workflow.persistence.metadata(IOFile(path)))
        workflow.dag.forcefiles.update(unvouched)
    if workflow.is_main_process and workflow.executor_plugin and not workflow.dryrun:
        TERMINAL.results, TERMINAL.remote = RUN.results, not workflow.local_exec
        with plain_errors():
            places = RUN.claim(local=workflow.local_exec)
        if places and "gpu" not in workflow.global_resources:
            workflow.register_resource("gpu", places)


def planned(wildcards):
    prepare()
    return RUN.plan.jobs[wildcards.artifact]


def need(name):
    return lambda wildcards, attempt: getattr(RUN.needs(wildcards.artifact, attempt), name)


def target(name):
    def outputs(wildcards):
        prepare()
        with plain_errors():
            return RUN.target(name)

    return outputs


def start():
    jobs = {job.wildcards.artifact: job for job in workflow.dag.needrun_jobs() if job.wildcards}
    forced = {
        name
        for name, job in jobs.items()
        if job.rule in workflow.dag.forcerules or not FORCED_FILES.isdisjoint(job.output)
    }
    TERMINAL.jobs = len(jobs)
    with plain_errors():
        RUN.start(jobs, forced=forced, local=workflow.local_exec)
