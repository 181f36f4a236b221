from pubdef_core.running.job import run

run("pubdef_core.report.page:write_page", folder=False)
