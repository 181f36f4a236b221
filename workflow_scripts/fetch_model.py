from pubdef_core.running.script import run

run("pubdef_core.models.behaviour:fetch")
