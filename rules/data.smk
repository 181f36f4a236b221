def images(wildcards):
    return data.images(PLAN, wildcards.get("split"))


rule describe_data:
    """The classes and the image shape. A named data set is downloaded here."""
    input:
        records=RECORDS,
    output:
        directory(OUT / "data/task"),
    log:
        OUT / "logs/data/task.log",
    benchmark:
        OUT / "benchmarks/data/task.tsv"
    localrule: True
    threads: cores(images)
    resources:
        **needs(images),
    params:
        identity=setting(images, "identity"),
        signature=setting(images, "signature"),
        revision=1,
        job=job(spec=images),
    shell:
        script("describe_data")


rule prepare_data:
    """One split's images, as uint8."""
    input:
        task=OUT / "data/task",
    output:
        directory(OUT / "data/{split}.zarr"),
    log:
        OUT / "logs/data/{split}.zarr.log",
    benchmark:
        OUT / "benchmarks/data/{split}.zarr.tsv"
    wildcard_constraints:
        split="train|validation|public|test",
    threads: cores(images)
    resources:
        **needs(images),
    params:
        identity=setting(images, "identity"),
        signature=setting(images, "signature"),
        split=setting(images, "split"),
        revision=1,
        job=job(spec=images),
    shell:
        script("prepare_data")
