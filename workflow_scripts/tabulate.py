from pubdef_core.running.script import run

run("pubdef_core.report.tabulate:tabulate", folder=False)
