import os
import sys
from contextlib import contextmanager
from functools import cache

from pubdef_core.errors import PubDefError
from pubdef_core.running.workflow import Run


@contextmanager
def plain_errors():
    """A user's mistake gets its message and nothing else. Snakemake would wrap any exception in a trace."""
    try:
        yield
    except (PubDefError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(2)


with plain_errors():
    RUN = Run(config, is_main=workflow.is_main_process)
RUN.export_environment()


@cache
def prepare():
    """Called as Snakemake first asks for a job's inputs.

    Only then is it known whether jobs will run, and Snakemake has not yet looked at its locks.
    """
    # An artifact is whole or absent, so a job that was killed is always safe to take up again.
    workflow.dag_settings.force_incomplete = True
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
    asked = workflow.dag_settings
    jobs = {job.wildcards.artifact: job for job in workflow.dag.needrun_jobs() if job.wildcards}
    # Snakemake also calls a job forced when it only takes it up after a kill.
    forcing = asked.forceall or asked.forcetargets or asked.forcerun
    forced = {name for name, job in jobs.items() if forcing and workflow.dag.reason(job).forced}
    TERMINAL.jobs = len(jobs)
    with plain_errors():
        RUN.start(jobs, forced=forced, local=workflow.local_exec)


onstart:
    if not workflow.touch:
        start()


rule job:
    """What every rule below inherits. Each says which artifacts are its own, and has a script of its name."""
    input:
        lambda wildcards: planned(wildcards).inputs,
        lambda wildcards: ancient(list(planned(wildcards).after)),
    output:
        directory("{artifact}"),
    log:
        "logs/{artifact}.log",
    benchmark:
        "benchmarks/{artifact}.tsv"
    wildcard_constraints:
        artifact=RUN.pattern("job"),
    conda:
        "../environment.yml"
    threads: need("threads")
    resources:
        gpu=need("gpu"),
        mem_mb=need("mem_mb"),
        runtime=need("runtime"),
    params:
        recipe=lambda wildcards: planned(wildcards).recipe,
    shell:
        '"$PUBDEF_PYTHON" "$PUBDEF_SCRIPTS/{rule}.py" {wildcards.artifact:q} 2>&1 | tee {log:q}'
