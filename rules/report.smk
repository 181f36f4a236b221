import atexit

from pubdef_core.plan.results import TABLES
from pubdef_core.report.console import closing_words


# tables/<name>.csv, .md and .tex. The artifact is their folder.
use rule job as tabulate with:
    output:
        [report(f"{{artifact}}/{name}.csv", category="Tables") for name in TABLES],
        expand("{{artifact}}/{name}.{suffix}", name=TABLES, suffix=["md", "tex"]),
    wildcard_constraints:
        artifact=RUN.pattern("tabulate"),


use rule job as write_page with:
    output:
        report("{artifact}", category="Report"),
    wildcard_constraints:
        artifact=RUN.pattern("write_page"),


onsuccess:
    asked_for_all = any(job.rule.name == "all" for job in workflow.dag.targetjobs)
    if workflow.is_main_process and asked_for_all and (RUN.results / "tables/summary.csv").exists():
        # Snakemake logs a few more lines after this handler, and the summary should come last.
        atexit.register(print, closing_words(RUN.results))
