# PubDef: data → source models → attacks → defenses → the transfer grid → the games → the report.
#
# `pubdef_core.plan` turns the study into jobs. The rules say how each kind of job is run.

from snakemake.utils import min_version

from pubdef_core.running.terminal import Terminal

min_version("9.27")

TERMINAL = Terminal()
if not (workflow.output_settings.verbose or workflow.output_settings.printshellcmds):
    TERMINAL.attach(logger)


configfile: workflow.source_path("config.yaml")


include: "rules/common.smk"


workdir: RUN.results


# Under --directory, Snakemake ignores the line above.
os.chdir(RUN.results)


rule all:
    """Everything up to the report."""
    default_target: True
    input:
        target("all"),


include: "rules/job.smk"
include: "rules/data.smk"
include: "rules/models.smk"
include: "rules/attacks.smk"
include: "rules/defenses.smk"
include: "rules/evaluate.smk"
include: "rules/game.smk"
include: "rules/report.smk"
include: "rules/analysis.smk"
include: "rules/leaks.smk"
