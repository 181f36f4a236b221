# Under `search: race`, each heat attacks and scores a few more test images, with the cells that are left.


def heat(wildcards):
    return defined(RESULTS.shortlists, "race/{split}")(wildcards)


rule draw_heat:
    input:
        images=OUT / "data/test.zarr",
    output:
        directory(OUT / "data/{split}.zarr"),
    log:
        OUT / "logs/data/{split}.zarr.log",
    benchmark:
        OUT / "benchmarks/data/{split}.zarr.tsv"
    wildcard_constraints:
        split=r"heat-\d",
    threads: cores(heat)
    resources:
        **needs(heat),
    params:
        heat=setting(heat, "heat"),
        revision=1,
        job=job(),
    shell:
        script("draw_heat")


use rule attack_test_images as attack_heat with:
    wildcard_constraints:
        split=r"heat-\d",


use rule score_defense as score_heat with:
    input:
        model=OUT / "defenses/{defense}",
        images=OUT / "data/{split}.zarr",
        attacks=files(scoring, "cells"),
        checks=files(planned, "checks", "shortlist"),
    output:
        directory(OUT / "predictions/{split}/{defense}.zarr"),
    log:
        OUT / "logs/predictions/{split}/{defense}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/{split}/{defense}.zarr.tsv"
    wildcard_constraints:
        split=r"heat-\d",


checkpoint shortlist:
    """The cells that go on. The rest of the graph is laid out once they are known."""
    input:
        predictions=files(heat, "scores"),
    output:
        directory(OUT / "race/{split}"),
    log:
        OUT / "logs/race/{split}.log",
    benchmark:
        OUT / "benchmarks/race/{split}.tsv"
    wildcard_constraints:
        split=r"heat-\d",
    threads: cores(heat)
    resources:
        **needs(heat),
    params:
        heat=setting(heat, "heat"),
        scores=setting(heat, "scores"),
        revision=1,
        job=job(),
    shell:
        script("shortlist")
