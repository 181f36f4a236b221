"""The files that a report may have."""

from pubdef.plan.results import TABLES as TABLES_OF_EVERY_STUDY

TABLES = (
    *TABLES_OF_EVERY_STUDY,
    "abstention",
    "attacks",
    "before-after",
    "differences",
    "distortion",
    "effort",
    "game",
    "pools",
    "price",
    "seeds",
    "seen",
    "simple_game",
    "sources",
    "table-11",
)
PLOTS = ("epsilon.png", "epsilon.pdf", "effort.png", "effort.pdf", "price.png", "price.pdf")
RECORDS = ("verdict.json", "junit.xml", "model-card.md", "images.csv", "game.json", "simple_game.json")
TABLE_FILES = (
    *RECORDS,
    *PLOTS,
    *(f"{table}.{suffix}" for table in TABLES for suffix in ("csv", "md", "tex")),
)
"""All that we write into `tables/`."""
