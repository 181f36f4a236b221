# The search for the worst case is a ladder. A rung is some ordinary `attack` jobs, a `score` job for each
# defense, and this checkpoint. The graph above it is laid out once the checkpoint has run.

rung = Planned("search/{rung}")


checkpoint climb:
    """The verdict so far, and the attacks of the next rung, if a model still stands."""
    input:
        scores=rung.input("scores"),
        predictions=rung.input("predictions"),
        accuracies=rung.input("accuracies"),
        models=rung.input("models"),
        images=OUT / "data/test.zarr",
        settings=rung.settings,
    output:
        directory(OUT / "search/{rung}"),
    log:
        OUT / "logs/search/{rung}.log",
    wildcard_constraints:
        rung=r"\d+",
    localrule: True
    threads: rung.threads
    resources:
        **rung.resources,
    run:
        run_script("workflow_scripts/climb.py", rule, input, output, log, threads)
        RUN.show_rung(Path(output[0]))
