from pubdef_core.running.script import run

run("pubdef_core.report.games:write_game", folder=False)
