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


def _roles(facts: Facts) -> dict[str, str]:
    return {name: paper_row(name, method) for name, method in facts.methods.items()}


def attacks_counted(facts: Facts) -> str:
    """What `paper_worst` is the lowest of."""
    attacks = f"the paper's {len(PAPER_ATTACKS)} attacks"
    return attacks if facts.paper_methods == len(PAPER_ATTACKS) else f"{facts.paper_methods} of {attacks}"


def departures(table: pd.DataFrame, facts: Facts, images: int) -> list[str]:
    """How the run differs from the paper's, if the table has published figures. It tested on `images`."""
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
    """It goes with the table wherever that is pasted, so it holds every caveat."""
    sentences = [
        subject,
        f"worst counts every transfer attack that was run, and paper_worst only {attacks_counted(facts)}.",
    ]
    if found := departures(table, facts, images):
        sentences += ["This run differs from the one behind the published figures.", *found]
    return " ".join(sentences)


def _with_published(frame: pd.DataFrame, rows: pd.Series, table: str, facts: Facts) -> pd.DataFrame:
    printed = published(table, facts.paper or "")
    if len(printed):  # A CSV file has no caption to say so.
        frame = frame.assign(paper_attacks=f"{facts.paper_methods} of {len(PAPER_ATTACKS)}")
    for column, figures in printed.groupby("column"):
        frame = frame.assign(**{f"published_{column}": rows.map(figures.set_index("row")["value"])})
    return frame


def _ordered(summary: pd.DataFrame, facts: Facts) -> tuple[pd.DataFrame, pd.Series]:
    figures = ["clean", "worst", "paper_worst"]
    if facts.repeats:
        summary = over_seeds(summary, facts.repeats)
        figures = ["seeds", *(name + end for name in figures for end in ("", "_sd"))]
    roles = summary["defense"].map(_roles(facts))
    order = roles.map({role: place for place, role in enumerate(ORDER)}).sort_values(kind="stable").index
    frame = summary.assign(method=summary["defense"].map(facts.methods))
    return frame.loc[order, ["defense", "method", *figures]], roles[order]


def table_1(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """Every defense, with its gain over the strongest white-box adversarial training if there is one."""
    frame, roles = _ordered(summary, facts)
    if len(baselines := frame[roles == "adversarial"].dropna(subset="worst")):
        baseline = baselines.loc[baselines["worst"].idxmax()]
        frame = frame.assign(**{f"{name}_gain": frame[name] - baseline[name] for name in ("clean", "worst")})
    return _with_published(frame, roles, "table-1", facts)


def table_2(seen: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    if seen.empty:
        return seen
    rows = (seen["source"] + "-" + seen["algorithm"]).where(seen["defense"].map(_roles(facts)) == "pubdef")
    return _with_published(seen, rows, "table-2", facts)


def table_11(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """The ensembles beside adversarial training and PubDef. It has no rows if the study has no ensemble."""
    frame, roles = _ordered(summary, facts)
    kept = roles.isin(ORDER[1:] if roles.isin(ENSEMBLES).any() else ())
    return _with_published(frame[kept], roles[kept], "table-11", facts)
