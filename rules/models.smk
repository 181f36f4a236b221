def check(wildcards):
    return models.check(PLAN, Path(wildcards.model))


rule fetch_source:
    """A public model, stored so that no later job needs the network."""
    input:
        task=OUT / "data/task",
    output:
        directory(OUT / "models/{source}"),
    log:
        OUT / "logs/models/{source}.log",
    benchmark:
        OUT / "benchmarks/models/{source}.tsv"
    wildcard_constraints:
        source=having(definitions.Download, SOURCE),
    localrule: True
    threads: cores(model)
    resources:
        **needs(model),
    params:
        identity=setting(model, "identity"),
        revision=1,
        job=job(spec=model),
    shell:
        script("fetch_model")


# A `pretrained` defense.
use rule fetch_source as fetch_defense with:
    output:
        directory(OUT / "defenses/{defense}"),
    log:
        OUT / "logs/defenses/{defense}.log",
    benchmark:
        OUT / "benchmarks/defenses/{defense}.tsv"
    wildcard_constraints:
        defense=having(definitions.Download, DEFENSE),


# A backbone, or a model that training starts from.
use rule fetch_source as fetch_init with:
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Download, PART),


rule fit_head:
    """A public backbone with a linear head for the data's classes."""
    input:
        backbone=file(model, "backbone"),
        images=file(model, "images"),
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Fitting),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        folds=setting(model, "folds"),
        revision=1,
        job=job(),
    shell:
        script("fit_head")


rule train_source:
    """A source that is trained here, as an attacker would."""
    input:
        images=file(model, "course.images"),
        validation=OUT / "data/validation.zarr",
        init=files(model, "course.init"),
        sources=files(model, "course.fixed"),
        attacks=files(model, "course.streams"),
    output:
        directory(OUT / "models/{source}"),
    log:
        OUT / "logs/models/{source}.log",
    benchmark:
        OUT / "benchmarks/models/{source}.tsv"
    wildcard_constraints:
        source=having(definitions.Training, SOURCE),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        course=setting(model, "course"),
        revision=1,
        job=job(),
    shell:
        script("train")


rule check_model:
    """A model's clean accuracy. One that is far off stops the run."""
    input:
        model=OUT / "{model}",
        images=OUT / "data/test.zarr",
    output:
        directory(OUT / "checks/{model}"),
    log:
        OUT / "logs/checks/{model}.log",
    benchmark:
        OUT / "benchmarks/checks/{model}.tsv"
    wildcard_constraints:
        model=either(str(c.relative_to("checks")) for checks in PLAN.checks.values() for c in checks),
    priority: 1
    threads: cores(check)
    resources:
        **needs(check),
    params:
        published=setting(check, "published"),
        trained=setting(check, "trained"),
        revision=1,
        job=job(),
    shell:
        script("check_model")


rule assemble:
    """An ensemble, a pool or a leaked member, made of saved models."""
    input:
        models=files(model, "models"),
        task=OUT / "data/task",
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Assembly),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        policy=setting(model, "policy"),
        members=setting(model, "members"),
        revision=1,
        job=job(),
    shell:
        script("assemble")
