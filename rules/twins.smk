# A defense trained again as an attacker would, and the attacks from it.


use rule attack_test_images as attack_public_images with:
    wildcard_constraints:
        split="public",


use rule train_source as train_twin with:
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Training, "(twins/.+)"),


rule train_tuned_twin:
    """Of the candidates' training runs, just the one whose values the `original` chose."""
    input:
        original=file(model, "original"),
        needed=files(model, "courses"),
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.TunedTwin),
    threads: cores(model)
    resources:
        **needs(model),
    params:
        courses=setting(model, "courses"),
        revision=1,
        job=job(),
    shell:
        script("train_tuned_twin")


use rule attack_test_images as attack_from_twin with:
    input:
        model=OUT / "twins/defenses/{source}",
        images=OUT / "data/test.zarr",
        shards=files(store, "shards"),
    wildcard_constraints:
        split="twin",
