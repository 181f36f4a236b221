rule train:
    """defenses/<defense>, or a tuning candidate, pool member, twin or ablation. `settings` holds the recipe."""
    input:
        images=model.input("images"),
        validation=OUT / "data/validation.zarr",
        init=model.input("init"),
        sources=model.input("sources"),
        attacks=model.input("attacks"),
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("train", "((?!models/).+)"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/train.py", rule, input, output, log, threads)


rule choose:
    """The best of several candidates on validation images."""
    input:
        scored=model.input("scored"),
        notes=model.input("notes"),
        task=OUT / "data/task",
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("choose"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/choose.py", rule, input, output, log, threads)


rule train_tuned_twin:
    """An attacker's copy of a tuned defense, trained with the values that the `original` chose."""
    input:
        original=model.input("original"),
        needed=model.input("needed"),
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("train_tuned_twin"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/train_tuned_twin.py", rule, input, output, log, threads)


rule respond:
    """The attacker's best response on validation images, with the training attacks that it calls for."""
    input:
        model=model.input("model"),
        predictions=model.input("predictions"),
        sources=model.input("sources"),
        images=OUT / "data/train.zarr",
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("respond"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/respond.py", rule, input, output, log, threads)


rule retrain:
    """The defender's answer to that response."""
    input:
        model=model.input("model"),
        response=model.input("response"),
        images=OUT / "data/train.zarr",
        settings=model.settings,
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    wildcard_constraints:
        model=made_by("retrain"),
    threads: model.threads
    resources:
        **model.resources,
    run:
        run_script("workflow_scripts/retrain.py", rule, input, output, log, threads)
