# `search: race` is successive halving. Each rung, heat-<n>, attacks and scores a few more test images.

rung = Planned("data/{split}.zarr")
survivors = Planned("race/{split}")


rule draw_rung:
    """The test images of one rung."""
    input:
        images=OUT / "data/test.zarr",
        settings=rung.settings,
    output:
        directory(OUT / "data/{split}.zarr"),
    log:
        OUT / "logs/data/{split}.zarr.log",
    wildcard_constraints:
        split=r"heat-\d",
    threads: rung.threads
    resources:
        **rung.resources,
    run:
        run_script("workflow_scripts/draw_rung.py", rule, input, output, log, threads)


checkpoint shortlist:
    """The cells that go on. The rest of the graph is laid out once they are known."""
    input:
        predictions=survivors.input("predictions"),
        settings=survivors.settings,
    output:
        directory(OUT / "race/{split}"),
    log:
        OUT / "logs/race/{split}.log",
    wildcard_constraints:
        split=r"heat-\d",
    threads: survivors.threads
    resources:
        **survivors.resources,
    run:
        run_script("workflow_scripts/shortlist.py", rule, input, output, log, threads)
