scores = Planned("predictions/{scores}.zarr")
queries = Planned("queries/{defense}/{attack}")


rule score:
    """A model's answers to every cell, as in predictions/test/<defense>.zarr. `sources` are for `escalate`."""
    input:
        model=scores.input("model"),
        images=scores.input("images"),
        attacks=scores.input("attacks"),
        shortlist=scores.input("shortlist"),
        rungs=scores.input("rungs"),
        sources=scores.input("sources"),
        checks=scores.checks,
        settings=scores.settings,
    output:
        directory(OUT / "predictions/{scores}.zarr"),
    log:
        OUT / "logs/predictions/{scores}.zarr.log",
    wildcard_constraints:
        scores="(?!validation/).+",
    threads: scores.threads
    resources:
        **scores.resources,
    run:
        run_script("workflow_scripts/score.py", rule, input, output, log, threads)


# What `choose` and `respond` go by.
use rule score as score_candidate with:
    wildcard_constraints:
        scores="validation/.+",


rule query:
    """An attack that sees only the defense's answers."""
    input:
        model=OUT / "defenses/{defense}",
        images=OUT / "data/test.zarr",
        checks=queries.checks,
        settings=queries.settings,
    output:
        directory(OUT / "queries/{defense}/{attack}"),
    log:
        OUT / "logs/queries/{defense}/{attack}.log",
    threads: queries.threads
    resources:
        **queries.resources,
    run:
        run_script("workflow_scripts/query.py", rule, input, output, log, threads)
