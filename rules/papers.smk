def paper_result(wildcards):
    PAPERS.folders(wildcards.result)  # Says why, if the study cannot make it.
    return PAPERS.results[wildcards.result]


def paper_folders(target):
    def folders(wildcards):
        with plain_errors():
            return [OUT / folder for folder in PAPERS.folders(target)]

    return folders


# A variant of the PubDef defense.
use rule train_source as train_ablation with:
    output:
        directory(OUT / "{model}"),
    log:
        OUT / "logs/{model}.log",
    benchmark:
        OUT / "benchmarks/{model}.tsv"
    wildcard_constraints:
        model=having(definitions.Training, "(ablations/.+)"),


# From an ensemble of sources, or from what has leaked of a pool.
use rule attack_test_images as attack_for_paper with:
    input:
        model=file(store, "model"),
        images=OUT / "data/test.zarr",
        parts=files(store, "parts"),
        shards=files(store, "shards"),
        checks=files(store, "checks"),
    wildcard_constraints:
        split="ensembles|leaked",


use rule score_defense as score_for_paper with:
    input:
        model=file(scoring, "model"),
        images=OUT / "data/test.zarr",
        attacks=files(scoring, "cells"),
        checks=files(scoring, "checks"),
    output:
        directory(OUT / "predictions/{experiment}.zarr"),
    log:
        OUT / "logs/predictions/{experiment}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/{experiment}.zarr.tsv"
    wildcard_constraints:
        experiment="uniform-mix|(?:ablations|ensembles|leaked|white-box)/.+",


rule paper_result:
    """The tables and figures of one result of a paper."""
    input:
        shown=files(paper_result, "arguments"),
    output:
        directory(OUT / "paper/{result}"),
    log:
        OUT / "logs/paper/{result}.log",
    benchmark:
        OUT / "benchmarks/paper/{result}.tsv"
    wildcard_constraints:
        result=either([*PAPERS.results, *PAPERS.unavailable]),
    threads: cores(paper_result)
    resources:
        **needs(paper_result),
    params:
        renderer=setting(paper_result, "renderer"),
        arguments=setting(paper_result, "arguments"),
        study=study_digest,
        revision=1,
        job=job(),
    shell:
        script("paper_result")


# table_1, zhou_noise and the rest. `paper` and `zhou` are all that the study can make of each paper.
for paper_target in PAPER_TARGETS:

    rule:
        name:
            paper_target
        input:
            paper_folders(paper_target),
