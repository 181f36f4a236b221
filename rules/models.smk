# {model} is a model's path: models/<source>, defenses/<defense>, or a part of one under parts/.

model = Planned("{model}")
source = Planned("models/{source}")
check = Planned("checks/{model}")


rule fetch_model:
    """A ready-made source, defense or backbone, stored so that no later job needs the network."""
    input:
        task=OUT / "data/task",
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("fetch_model"),
    localrule: True
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/fetch_model.py", rule, input, output, log, threads)


rule fit_head:
    """A public backbone with a linear head for the data's classes."""
    input:
        backbone=model.input("backbone"),
        images=model.input("images"),
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("fit_head"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/fit_head.py", rule, input, output, log, threads)


rule train_source:
    """A source that is trained here, as an attacker would."""
    input:
        images=source.input("images"),
        validation=OUT / "data/validation.zarr",
        init=source.input("init"),
        sources=source.input("sources"),
        attacks=source.input("attacks"),
        settings=source.settings,
    output:
        directory(OUT / "models/{source}"),
    log:
        OUT / "logs/models/{source}.log",
    wildcard_constraints:
        source=made_by("train", "models/(.+)"),
    threads: source.threads
    resources:
        **source.resources,
    run:
        run_script("workflow_scripts/train.py", rule, input, output, log, threads)


rule check_model:
    """A model's clean accuracy. One that is far off stops the run."""
    input:
        model=OUT / "{model}",
        images=OUT / "data/test.zarr",
        settings=check.settings,
    output:
        directory(OUT / "checks/{model}"),
    log:
        OUT / "logs/checks/{model}.log",
    wildcard_constraints:
        model=made_by("check_model", "checks/(.+)"),
    priority: 1
    threads: check.threads
    resources:
        **check.resources,
    run:
        run_script("workflow_scripts/check_model.py", rule, input, output, log, threads)


rule assemble:
    """An ensemble, a pool or a leaked member, made of saved models."""
    input:
        models=model.input("models"),
        task=OUT / "data/task",
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("assemble"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/assemble.py", rule, input, output, log, threads)
