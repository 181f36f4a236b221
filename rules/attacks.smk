def store(wildcards):
    if wildcards.split in ("test", "validation", "train") and "@eps-" not in wildcards.attack:
        return attacks.store_named(PLAN, wildcards.split, wildcards.source, wildcards.attack)
    return defined(PLAN.stores, "attacks/{split}/{source}/{attack}.zarr")(wildcards)


def imported(wildcards):
    return defined(PLAN.imports, "attacks/imported/{source}.zarr")(wildcards)


def shard(wildcards):
    return json.dumps({"shard": [int(wildcards.shard), store(wildcards).pieces]})


def whole_store(wildcards):
    """What is left to do for a store that has shards is to join them."""
    return None if store(wildcards).shards else store(wildcards)


rule attack_test_images:
    """One attack from one source. A blend combines its `parts`, and a large store joins its `shards`."""
    input:
        model=OUT / "models/{source}",
        images=OUT / "data/{split}.zarr",
        parts=files(store, "parts"),
        shards=files(store, "shards"),
        checks=files(store, "checks"),
    output:
        directory(OUT / "attacks/{split}/{source}/{attack}.zarr"),
    log:
        OUT / "logs/attacks/{split}/{source}/{attack}.zarr.log",
    benchmark:
        OUT / "benchmarks/attacks/{split}/{source}/{attack}.zarr.tsv"
    wildcard_constraints:
        split="test",
    threads: cores(whole_store)
    resources:
        **needs(whole_store),
    params:
        request=setting(store, "request"),
        revision=1,
        job=job(white_box=store),
    shell:
        script("attack")


use rule attack_test_images as attack_validation_images with:
    wildcard_constraints:
        split="validation",


use rule attack_test_images as attack_training_images with:
    wildcard_constraints:
        split="train",


# White-box PGD, with the defense as its own source.
use rule attack_test_images as attack_defense with:
    input:
        model=OUT / "defenses/{source}",
        images=OUT / "data/test.zarr",
        parts=files(store, "parts"),
        shards=files(store, "shards"),
        checks=files(store, "checks"),
    wildcard_constraints:
        split="white-box",


rule import_images:
    """Adversarial images that were made elsewhere."""
    input:
        images=OUT / "data/test.zarr",
    output:
        directory(OUT / "attacks/imported/{source}.zarr"),
    log:
        OUT / "logs/attacks/imported/{source}.zarr.log",
    benchmark:
        OUT / "benchmarks/attacks/imported/{source}.zarr.tsv"
    threads: cores(imported)
    resources:
        **needs(imported),
    params:
        content=setting(imported, "content"),
        request=setting(imported, "request"),
        revision=1,
        job=job(origin=imported),
    shell:
        script("import_images")


rule attack_shard:
    """Every nth block of a large store."""
    input:
        model=file(store, "model"),
        images=file(store, "images"),
        parts=files(store, "parts"),
        checks=files(store, "checks"),
    output:
        directory(OUT / "shards/attacks/{split}/{source}/{attack}.zarr/{shard}"),
    log:
        OUT / "logs/shards/attacks/{split}/{source}/{attack}.zarr/{shard}.log",
    benchmark:
        OUT / "benchmarks/shards/attacks/{split}/{source}/{attack}.zarr/{shard}.tsv"
    wildcard_constraints:
        split="[^/]+",
        shard=r"\d+",
    threads: cores(store)
    resources:
        **needs(store),
    params:
        request=setting(store, "request"),
        shard=shard,
        revision=1,
        job=job(white_box=store),
    shell:
        script("attack")
