use rule train_source as train_defense with:
    output:
        directory(OUT / "defenses/{defense}"),
    log:
        OUT / "logs/defenses/{defense}.log",
    benchmark:
        OUT / "benchmarks/defenses/{defense}.tsv"
    wildcard_constraints:
        defense=having(definitions.Training, DEFENSE),


# A defender of the simple game, against one strategy.
use rule train_source as train_game_defender with:
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Training, "(game/.+)"),


# A pool's member, a tuning candidate, or a model that training starts from.
use rule train_source as train_part with:
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Training, "(parts/.+)"),


rule respond:
    """The attacker's best response on validation images, with the training attacks that it calls for."""
    input:
        model=file(model, "model"),
        predictions=file(model, "predictions"),
        sources=files(model, "models"),
        images=OUT / "data/train.zarr",
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Response),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        swap=setting(model, "swap"),
        recipe=setting(model, "recipe"),
        models=setting(model, "models"),
        attacks=setting(model, "attacks"),
        template=setting(model, "template"),
        first=setting(model, "first"),
        revision=1,
        job=job(),
    shell:
        script("respond")


rule retrain:
    """The defender's answer to that response."""
    input:
        model=file(model, "model"),
        response=file(model, "response"),
        images=OUT / "data/train.zarr",
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Retraining),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        revision=1,
        job=job(),
    shell:
        script("retrain")


rule choose:
    """The best of several candidates on validation images."""
    input:
        scored=files(model, "candidates"),
        notes=files(model, "notes"),
        task=OUT / "data/task",
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Choice),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        candidates=setting(model, "candidates"),
        revision=1,
        job=job(),
    shell:
        script("choose")
