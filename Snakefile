# PubDef: download → attack → train → score → game → tables.
#
# Paths and targets start at the study's results folder, OUT:
#     snakemake tables/summary.csv --cores 2 --config study=smoke
# `run_script` calls the function that is named like the script, with the rule's inputs and the settings in the
# job's file under settings/. A rule of your own needs neither, and can use plain `shell:` or `script:`.

from snakemake.utils import min_version

min_version("9.27")


configfile: workflow.source_path("config.yaml")


include: "rules/common.smk"


rule all:
    """Everything up to the report."""
    default_target: not IMPORTED
    input:
        OUT / "report.html",
        OUT / "tables/verdict.json",
        expand(OUT / "tables/{table}.csv", table=TABLES),


include: "rules/data.smk"
include: "rules/models.smk"
include: "rules/attacks.smk"
include: "rules/defenses.smk"
include: "rules/evaluate.smk"
include: "rules/search.smk"
include: "rules/report.smk"
include: "rules/papers.smk"


onstart:
    with plain_errors():
        RUN.start(forced(), on_cluster=workflow.non_local_exec)


onsuccess:
    release_kept(RUN.results)
    if closing := closing_words(RUN.results, since=STARTED):
        atexit.register(print, closing)  # After Snakemake's own last lines.


onerror:
    release_kept(RUN.results)
