from pubdef_core.running.script import run

run("pubdef_core.report.page:write_page", folder=False)
