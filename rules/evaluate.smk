planned = defined(
    PLAN.scorings,
    "predictions/{split}/{defense}.zarr",
    "predictions/sweep/{epsilon}/{defense}.zarr",
    "predictions/test/{defense}.zarr",
    "predictions/validation/{candidate}.zarr",
    "predictions/game/{source}/{attack}.zarr",
    "predictions/{experiment}.zarr",
)
query = defined(QUERIES, "queries/{defense}/{attack}")


def scoring(wildcards):
    """In a race, this waits for the last heat."""
    if not (entry := planned(wildcards)).shortlist:
        return entry
    shortlist = checkpoints.shortlist.get(split=entry.shortlist.name).output[0]
    return race.narrowed(entry, json.loads(Path(shortlist, "cells.json").read_bytes()))


rule score_defense:
    """A defense's answer to every image of every cell. Cells that it has scored before are reused."""
    input:
        model=OUT / "defenses/{defense}",
        images=OUT / "data/test.zarr",
        attacks=files(scoring, "cells"),
        heats=files(planned, "heats"),
        checks=files(planned, "checks", "shortlist"),
    output:
        directory(OUT / "predictions/test/{defense}.zarr"),
    log:
        OUT / "logs/predictions/test/{defense}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/test/{defense}.zarr.tsv"
    threads: cores(planned)
    resources:
        **needs(planned),
    params:
        cells=setting(scoring, "cells"),
        seed=setting(planned, "seed"),
        limit=setting(planned, "limit"),
        revision=1,
        job=job(),
    shell:
        script("score")


use rule score_defense as score_candidate with:
    input:
        model=file(scoring, "model"),
        images=OUT / "data/validation.zarr",
        attacks=files(scoring, "cells"),
        checks=files(scoring, "checks"),
    output:
        directory(OUT / "predictions/validation/{candidate}.zarr"),
    log:
        OUT / "logs/predictions/validation/{candidate}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/validation/{candidate}.zarr.tsv"


use rule score_defense as score_sweep with:
    output:
        directory(OUT / "predictions/sweep/{epsilon}/{defense}.zarr"),
    log:
        OUT / "logs/predictions/sweep/{epsilon}/{defense}.zarr.log",
    benchmark:
        OUT / "benchmarks/predictions/sweep/{epsilon}/{defense}.zarr.tsv"


rule query:
    """An attack that sees only the defense's answers."""
    input:
        model=OUT / "defenses/{defense}",
        images=OUT / "data/test.zarr",
        checks=files(query, "checks"),
    output:
        directory(OUT / "queries/{defense}/{attack}"),
    log:
        OUT / "logs/queries/{defense}/{attack}.log",
    benchmark:
        OUT / "benchmarks/queries/{defense}/{attack}.tsv"
    threads: cores(query)
    resources:
        **needs(query),
    params:
        defense=setting(query, "defense"),
        method=setting(query, "method"),
        budget=setting(query, "budget"),
        noise=setting(query, "noise"),
        epsilon=setting(query, "epsilon"),
        limit=setting(query, "limit"),
        seed=setting(query, "seed"),
        revision=1,
        job=job(),
    shell:
        script("query")
