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
        script=lambda wildcards: planned(wildcards).rule,
        recipe=lambda wildcards: planned(wildcards).recipe,
    shell:
        '"$PUBDEF_PYTHON" "$PUBDEF_SCRIPTS/{params.script}.py" {wildcards.artifact:q} 2>&1 | tee {log:q}'
