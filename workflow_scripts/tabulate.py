from pubdef_core.running.script import run

run("pubdef_core.report.results:tabulate", folder=False)
