rule tabulate:
    """Each table as CSV, Markdown and LaTeX, and the verdict."""
    input:
        scores=files(study_results, "predictions", "sweep"),
        accuracies=files(study_results, "checks"),
        answers=files(study_results, "queries"),
    output:
        [report(OUT / f"tables/{name}.csv", category="Tables") for name in TABLES],
        [OUT / f"tables/{name}.{suffix}" for name in TABLES for suffix in ("md", "tex")],
        [OUT / f"tables/epsilon.{suffix}" for suffix in ("png", "pdf") if RESULTS.sweep],
        OUT / "tables/verdict.json",
    log:
        OUT / "logs/tables.log",
    benchmark:
        OUT / "benchmarks/tables.tsv"
    threads: cores(study_results)
    resources:
        **needs(study_results),
    params:
        facts=setting(study_results, "facts"),
        predictions=setting(study_results, "predictions"),
        checks=setting(study_results, "checks"),
        queries=setting(study_results, "queries"),
        sweep=setting(study_results, "sweep"),
        study=study_digest,
        revision=1,
        job=job("tables"),
    shell:
        script("tabulate")


rule write_page:
    """One page that needs no other file."""
    input:
        tables=OUT / "tables/summary.csv",
        scores=files(study_results, "predictions", "sweep"),
        accuracies=files(study_results, "checks"),
        answers=files(study_results, "queries"),
        solved=files(study_results, "games"),
        defenses=files(study_results, "models"),
        images=OUT / "data/test.zarr",
    output:
        report(OUT / "report.html", category="Report"),
    log:
        OUT / "logs/report.html.log",
    benchmark:
        OUT / "benchmarks/report.html.tsv"
    threads: cores(study_results)
    resources:
        **needs(study_results),
    params:
        facts=setting(study_results, "facts"),
        predictions=setting(study_results, "predictions"),
        checks=setting(study_results, "checks"),
        queries=setting(study_results, "queries"),
        sweep=setting(study_results, "sweep"),
        models=setting(study_results, "models"),
        games=setting(study_results, "games"),
        study=study_digest,
        revision=1,
        job=job(),
    shell:
        script("write_page")
