from pubdef_core.running.job import run

run("pubdef_core.report.leaks.table:render")
