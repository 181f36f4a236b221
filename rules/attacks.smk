# An attack's method, steps and budget are in its `settings` file, under `request`. They come from the study's
# `attacks`, `steps` and `epsilon`, and on training images from `training_attacks`.

store = Planned("attacks/{split}/{source}/{attack}.zarr")
shard = Planned("shards/attacks/{split}/{source}/{attack}.zarr/{shard}")
imported = Planned("attacks/imported/{source}.zarr")


rule attack:
    """One attack from one source. `parts` are the attacks that it blends or goes on from, `first` is the same
    attack on the first images, and `shards` are the pieces of a large one. All three are usually empty."""
    input:
        model=OUT / "models/{source}",
        images=OUT / "data/{split}.zarr",
        parts=store.input("parts"),
        first=store.input("first"),
        shards=store.input("shards"),
        checks=store.checks,
        settings=store.settings,
    output:
        directory(OUT / "attacks/{split}/{source}/{attack}.zarr"),
    log:
        OUT / "logs/attacks/{split}/{source}/{attack}.zarr.log",
    wildcard_constraints:
        split="test",
    threads: store.threads
    resources:
        **store.resources,
    run:
        run_script("workflow_scripts/generate_attack.py", rule, input, output, log, threads)


# What defenses train and are validated on. Twins train on the public images.
use rule attack as attack_training_images with:
    wildcard_constraints:
        split="train|validation|public",


# On test images, from a model that is no source: the defense itself, an attacker's copy of it, some members of
# a pool, one of the paper's ensembles, or the search's ensembles and longer runs. Here {split} says which.
use rule attack as attack_from_defense with:
    input:
        model=store.input("model"),
        images=OUT / "data/test.zarr",
        parts=store.input("parts"),
        first=store.input("first"),
        shards=store.input("shards"),
        checks=store.checks,
        settings=store.settings,
    wildcard_constraints:
        split="white-box|twin|leaked|ensembles|escalated",


rule attack_shard:
    """Every nth block of a large store."""
    input:
        model=shard.input("model"),
        images=shard.input("images"),
        parts=shard.input("parts"),
        first=shard.input("first"),
        checks=shard.checks,
        settings=shard.settings,
    output:
        directory(OUT / "shards/attacks/{split}/{source}/{attack}.zarr/{shard}"),
    log:
        OUT / "logs/shards/attacks/{split}/{source}/{attack}.zarr/{shard}.log",
    wildcard_constraints:
        split="[^/]+",
        shard=r"\d+",
    threads: shard.threads
    resources:
        **shard.resources,
    run:
        run_script("workflow_scripts/generate_attack.py", rule, input, output, log, threads)


rule import_images:
    """Adversarial images that were made elsewhere."""
    input:
        images=OUT / "data/test.zarr",
        settings=imported.settings,
    output:
        directory(OUT / "attacks/imported/{source}.zarr"),
    log:
        OUT / "logs/attacks/imported/{source}.zarr.log",
    threads: imported.threads
    resources:
        **imported.resources,
    run:
        run_script("workflow_scripts/import_images.py", rule, input, output, log, threads)
