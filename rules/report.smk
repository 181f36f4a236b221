game = Planned("tables/{game}.json")
tables = Planned("tables/summary.csv")
page = Planned("report.html")


rule solve_game:
    """`game` is over the study's defenses, and `simple_game` over the defenders of the strategies under `game:`."""
    input:
        predictions=game.input("predictions"),
        settings=game.settings,
    output:
        report(OUT / "tables/{game}.json", category="Games"),
        report(OUT / "tables/{game}.csv", category="Games"),
        OUT / "tables/{game}.md",
        OUT / "tables/{game}.tex",
    log:
        OUT / "logs/tables/{game}.log",
    wildcard_constraints:
        game=made_by("write_game", "tables/(.+).json"),
    threads: game.threads
    resources:
        **game.resources,
    run:
        run_script("workflow_scripts/write_game.py", rule, input, output, log, threads)


rule tabulate:
    """Each table as CSV, Markdown and LaTeX, and the verdict."""
    input:
        predictions=tables.input("predictions"),
        sweep=tables.input("sweep"),
        accuracies=tables.input("accuracies"),
        queries=tables.input("queries"),
        models=tables.input("models"),
        images=OUT / "data/test.zarr",
        settings=tables.settings,
    output:
        [report(OUT / f"tables/{name}.csv", category="Tables") for name in TABLES],
        [OUT / f"tables/{name}.{suffix}" for name in TABLES for suffix in ("md", "tex")],
        [OUT / f"tables/epsilon.{suffix}" for suffix in ("png", "pdf") if PLAN.jobs[SUMMARY]["sweep"]],
        [OUT / "tables" / name for name in ("images.csv", "junit.xml", "model-card.md", "verdict.json")],
    log:
        OUT / "logs/tables.log",
    threads: tables.threads
    resources:
        **tables.resources,
    run:
        run_script("workflow_scripts/tabulate.py", rule, input, output, log, threads)


rule write_page:
    """One page that needs no other file."""
    input:
        tables=OUT / "tables/summary.csv",
        games=page.input("games"),
        predictions=page.input("predictions"),
        sweep=page.input("sweep"),
        accuracies=page.input("accuracies"),
        queries=page.input("queries"),
        models=page.input("models"),
        images=OUT / "data/test.zarr",
        settings=page.settings,
    output:
        report(OUT / "report.html", category="Report"),
    log:
        OUT / "logs/report.html.log",
    threads: page.threads
    resources:
        **page.resources,
    run:
        run_script("workflow_scripts/write_page.py", rule, input, output, log, threads)
