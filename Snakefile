# PubDef: download → attack → train → score → game → tables.
#
# The rules are the graph. `pubdef_core.plan` answers their questions about the study.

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
        files(study_results, "games", "predictions", "game_defenders", "checks", "models"),


include: "rules/data.smk"
include: "rules/models.smk"
include: "rules/attacks.smk"
include: "rules/defenses.smk"
include: "rules/twins.smk"
include: "rules/evaluate.smk"
include: "rules/race.smk"
include: "rules/game.smk"
include: "rules/report.smk"
include: "rules/papers.smk"


onstart:
    with plain_errors():
        RUN.start()


onsuccess:
    RUN.finish()
    if closing := closing_words(RUN.results, since=STARTED):
        atexit.register(print, closing)  # After Snakemake's own last lines.


onerror:
    RUN.finish()
