"""The paper's Tables 1, 2 and 11 for the defenses of a study, with the published figures beside them."""

import pandas as pd

from pubdef.report.breakdowns import over_seeds
from pubdef.report.published import published
from pubdef.study.departures import paper_row
from pubdef.study.facts import Facts
from pubdef_core.attacks.methods import PAPER_ATTACKS

PAPER_TEST_IMAGES = 10_000
ENSEMBLES = ("trs", "trs-at", "dverge", "dverge-at", "frozen-trs", "ensemble-at")
ORDER = ("undefended", "adversarial", *ENSEMBLES, "pubdef", "pubdef-hardened")
"""The paper's names for its rows, in its order."""


def _paper_rows(frame: pd.DataFrame, facts: Facts) -> pd.Series:
    """Name the paper's row for each `defense` of the frame."""
    return frame["defense"].map({name: paper_row(name, method) for name, method in facts.methods.items()})


def attacks_counted(facts: Facts) -> str:
    """Say which attacks `paper_worst` counts, as in "3 of the paper's 11 attacks"."""
    attacks = f"the paper's {len(PAPER_ATTACKS)} attacks"
    if facts.paper_methods == len(PAPER_ATTACKS):
        return attacks
    return f"{facts.paper_methods} of {attacks}"


def departures(table: pd.DataFrame, facts: Facts, images: int) -> list[str]:
    """Say how a run on so many test `images` differs from the paper's, if the table has published figures."""
    has_published = table.filter(like="published_").notna().any(axis=1)
    if not has_published.any():
        return []
    found = []
    if facts.paper_methods < len(PAPER_ATTACKS):
        found.append(f"It runs {attacks_counted(facts)}.")
    if images != PAPER_TEST_IMAGES:
        found.append(f"It tests on {images:,} images, and the paper on {PAPER_TEST_IMAGES:,}.")
    if facts.departures:
        shown = set(table.loc[has_published, "defense"])
        found += facts.departures.setting
        found += [sentence for name, sentence in facts.departures.defenses.items() if name in shown]
    return found


def caption(subject: str, table: pd.DataFrame, facts: Facts, images: int) -> str:
    """Write a table's caption. It holds every caveat, since the table may be pasted elsewhere."""
    sentences = [
        subject,
        f"worst counts every transfer attack that was run, and paper_worst only {attacks_counted(facts)}.",
    ]
    differences = departures(table, facts, images)
    if differences:
        sentences += ["This run differs from the one behind the published figures.", *differences]
    return " ".join(sentences)


def _with_published(frame: pd.DataFrame, rows: pd.Series, table: str, facts: Facts) -> pd.DataFrame:
    """Add the figures that the paper's `table` prints for these `rows`."""
    printed = published(table, facts.paper or "")
    frame = frame.copy()
    if len(printed):  # A CSV file has no caption to say so.
        frame["paper_attacks"] = f"{facts.paper_methods} of {len(PAPER_ATTACKS)}"
    for column, figures in printed.groupby("column"):
        frame[f"published_{column}"] = rows.map(figures.set_index("row")["value"])
    return frame


def _in_papers_order(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """Take the summary's main figures, with one row for all the seeds of a defense."""
    figures = ["clean", "worst", "paper_worst"]
    if facts.repeats:
        summary = over_seeds(summary, facts.repeats)
        figures = ["seeds", "clean", "clean_sd", "worst", "worst_sd", "paper_worst", "paper_worst_sd"]
    places = _paper_rows(summary, facts).map({row: place for place, row in enumerate(ORDER)})
    order = places.sort_values(kind="stable").index
    frame = summary.assign(method=summary["defense"].map(facts.methods))
    return frame.loc[order, ["defense", "method", *figures]]


def table_1(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """Every defense, with its gain over the strongest white-box adversarial training if there is one."""
    frame = _in_papers_order(summary, facts)
    rows = _paper_rows(frame, facts)
    baselines = frame[rows == "adversarial"].dropna(subset="worst")
    if len(baselines):
        baseline = baselines.loc[baselines["worst"].idxmax()]
        frame = frame.assign(
            clean_gain=frame["clean"] - baseline["clean"], worst_gain=frame["worst"] - baseline["worst"]
        )
    return _with_published(frame, rows, "table-1", facts)


def table_2(seen: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """A `seen_frame`, with the published figures beside those of PubDef."""
    if seen.empty:
        return seen
    rows = seen["source"] + "-" + seen["algorithm"]
    is_pubdef = _paper_rows(seen, facts) == "pubdef"
    return _with_published(seen, rows.where(is_pubdef), "table-2", facts)


def table_11(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """The ensembles beside adversarial training and PubDef. It has no rows if the study has no ensemble."""
    frame = _in_papers_order(summary, facts)
    rows = _paper_rows(frame, facts)
    is_defended = rows.isin(ORDER[1:])
    kept = is_defended & rows.isin(ENSEMBLES).any()
    return _with_published(frame[kept], rows[kept], "table-11", facts)
