from pubdef_core.running.script import run

run("pubdef_core.data.prepare:prepare_split")
