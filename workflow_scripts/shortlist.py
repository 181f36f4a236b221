from pubdef_core.running.script import run

run("pubdef_core.evaluation.race:shortlist")
