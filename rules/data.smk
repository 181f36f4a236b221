task = Planned("data/task")
split = Planned("data/{split}.zarr")


rule describe_data:
    """The classes and the image shape. A named data set is downloaded here."""
    input:
        settings=task.settings,
    output:
        directory(OUT / "data/task"),
    log:
        OUT / "logs/data/task.log",
    localrule: True
    threads: task.threads
    resources:
        **task.resources,
    run:
        run_script("workflow_scripts/describe_data.py", rule, input, output, log, threads)


rule prepare_data:
    """One split's images, as uint8."""
    input:
        task=OUT / "data/task",
        settings=split.settings,
    output:
        directory(OUT / "data/{split}.zarr"),
    log:
        OUT / "logs/data/{split}.zarr.log",
    wildcard_constraints:
        split="train|validation|public|test",
    threads: split.threads
    resources:
        **split.resources,
    run:
        run_script("workflow_scripts/prepare_data.py", rule, input, output, log, threads)
