from pubdef_core.running.script import run

run("pubdef_core.models.check:check_model")
