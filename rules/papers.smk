result = Planned("paper/{result}")


rule paper_result:
    """The tables and figures of one result of a paper."""
    input:
        shown=result.input("shown"),
        settings=result.settings,
    output:
        directory(OUT / "paper/{result}"),
    log:
        OUT / "logs/paper/{result}.log",
    threads: result.threads
    resources:
        **result.resources,
    run:
        run_script("workflow_scripts/paper_result.py", rule, input, output, log, threads)


# table_1, zhou_noise and the rest. `paper` and `zhou` are all that the study can make of each paper.
for paper_target in PAPER_TARGETS:

    rule:
        name:
            paper_target
        input:
            paper_folders(paper_target),
