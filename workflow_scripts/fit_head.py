from pubdef_core.running.script import run

run("pubdef_core.models.fit_head:fit_head")
