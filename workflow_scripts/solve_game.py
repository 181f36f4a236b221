from pubdef_core.running.job import run

run("pubdef_core.report.games:write_game", folder=False)
