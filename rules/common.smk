import os
import sys
from contextlib import contextmanager

from pubdef_core.errors import PubDefError
from pubdef_core.running.workflow import Run


@contextmanager
def plain_errors():
    """A user's mistake gets its message and nothing else. Snakemake would wrap any exception in a trace."""
    try:
        yield
    except PubDefError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(2)


with plain_errors():
    RUN = Run(config, is_main=workflow.is_main_process)
RUN.export_environment()


def planned(wildcards):
    return RUN.plan.jobs[wildcards.artifact]


def target(name):
    def outputs(wildcards):
        with plain_errors():
            return RUN.target(name)

    return outputs


onstart:
    with plain_errors():
        RUN.start((str(path) for job in workflow.dag.needrun_jobs() for path in job.output), local=workflow.local_exec)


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
    threads: 1
    params:
        recipe=lambda wildcards: planned(wildcards).recipe,
    shell:
        '"$PUBDEF_PYTHON" "$PUBDEF_SCRIPTS/{rule}.py" {wildcards.artifact:q} 2>&1 | tee {log:q}'
