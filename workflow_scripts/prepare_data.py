from pubdef_core.running.job import run

run("pubdef_core.data.prepare:prepare_split")
