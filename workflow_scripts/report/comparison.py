"""The paper's Tables 1, 2 and 11 for the defenses of a study, with the published figures beside them."""

import pandas as pd

from pubdef_core.study.facts import Facts
from workflow_scripts.report.breakdowns import over_seeds
from workflow_scripts.report.published import published

ENSEMBLES = ("trs", "trs-at", "dverge", "dverge-at", "frozen-trs", "ensemble-at")
ORDER = ("undefended", "adversarial", *ENSEMBLES, "pubdef", "pubdef-hardened")


def _roles(facts: Facts) -> dict[str, str]:
    """The paper's row for each defense. A `pretrained` one says by its name which it is."""
    return {
        name: name if method == "pretrained" else "undefended" if method == "standard" else method
        for name, method in facts.methods.items()
    }


def _with_published(frame: pd.DataFrame, rows: pd.Series, table: str, facts: Facts) -> pd.DataFrame:
    for column, figures in published(table, facts.paper or "").groupby("column"):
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
