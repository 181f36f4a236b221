"""The files that a report may have."""

from pubdef.plan.results import TABLES as TABLES_OF_EVERY_STUDY

TABLES = (
    *TABLES_OF_EVERY_STUDY,
    *("attacks", "effort", "seeds", "differences", "before-after", "seen", "table-11"),
    *("sources", "pools", "distortion", "abstention", "price", "game", "simple_game"),
)
PLOTS = ("epsilon.png", "epsilon.pdf", "effort.png", "effort.pdf", "price.png", "price.pdf")
TABLE_FILES = (
    *("verdict.json", "junit.xml", "model-card.md", "images.csv", "game.json", "simple_game.json", *PLOTS),
    *(f"{table}.{suffix}" for table in TABLES for suffix in ("csv", "md", "tex")),
)
"""All that we write into `tables/`."""
