from pubdef_core.running.script import run

run("pubdef_core.attacks.imported:import_images")
