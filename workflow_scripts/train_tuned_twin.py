from pubdef_core.running.script import run

run("pubdef_core.evaluation.responses:train_as_chosen")
