scores = Planned("predictions/{scores}.zarr")
queries = Planned("queries/{defense}/{attack}")


rule score:
    """A model's answers to every cell, as in predictions/test/<defense>.zarr. In a search, `rungs` are its
    scores so far, and `after` is the checkpoint that chose these cells."""
    input:
        model=scores.input("model"),
        images=scores.input("images"),
        attacks=scores.input("attacks"),
        after=scores.input("after"),
        rungs=scores.input("rungs"),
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
