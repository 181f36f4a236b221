"""What a finished run prints. Snakemake's own process calls this, so it imports nothing heavy."""

import csv
from pathlib import Path


def closing_words(results: Path, since: float = 0) -> str:
    """Nothing, unless the report has been written `since` that time."""
    if not (page := results / "report.html").exists() or page.stat().st_mtime < since:
        return ""
    with (results / "tables/summary.csv").open(encoding="utf-8", newline="") as file:
        summary = list(csv.DictReader(file))
    figures = {
        "clean": "clean",
        "worst": "worst",
        "paper_worst": "paper's attacks",
        "per_image_worst": "per image",
    }
    rows = [["defense", *figures.values(), "worst cell"]]
    for row in summary:
        cell = f"{row['worst_attack']} from {row['worst_source']}" if row["worst"] else "no transfer attack"
        rows.append(
            [row["defense"], *(f"{float(row[key]):.1f}" if row[key] else "-" for key in figures), cell]
        )
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths), last]) for name, *cells, last in rows
    ]
    heading = f"Accuracy (%) on {summary[0]['n']} test images. 'worst' is over every transfer attack run."
    return "\n".join(["", heading, "", *lines, "", f"Report: {page.resolve()}"])
