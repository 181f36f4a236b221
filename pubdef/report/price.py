"""The price of hardening: the clean accuracy that each hardened model gives up, and what it gains."""

from collections.abc import Iterator, Mapping

import pandas as pd

from pubdef.study.facts import Facts

FIGURES = ["clean", "worst", "worst_ci_low", "worst_ci_high", "white_box"]


def alternatives(facts: Facts) -> dict[str, list[str]]:
    """For a user's model, the models that were hardened from it, where there are several to choose from."""
    found: dict[str, list[str]] = {}
    for name, origin in facts.origins.items():
        is_further_seed = (facts.repeats or {}).get(name, name) != name
        if facts.is_audited(name) and not is_further_seed:
            found.setdefault(origin, []).append(name)
    return {origin: names for origin, names in found.items() if len(names) > 1}


def price_frame(summary: pd.DataFrame, facts: Facts) -> pd.DataFrame:
    """Tabulate each model that has `alternatives`, followed by those, from the most accurate down."""
    figures = summary.set_index("defense")[FIGURES].dropna(subset="worst")
    rows = []
    for origin, names in alternatives(facts).items():
        if not {origin, *names} <= set(figures.index):
            continue
        by_accuracy = figures.loc[names].sort_values(["clean", "worst"], ascending=[False, True]).index
        for name in (origin, *by_accuracy):
            rows.append({"defense": name, "made_from": origin, **figures.loc[name]})
    return pd.DataFrame(rows, columns=["defense", "made_from", *FIGURES])


def _point(row: Mapping[str, object]) -> str:
    return f"{row['defense']} gets {row['clean']:.1f}% and {row['worst']:.1f}%"


def sentences(price: pd.DataFrame) -> Iterator[str]:
    """Offer the choice that a `price_frame` holds."""
    for _, curve in price.groupby("made_from", sort=False):
        own, *hardened = curve.to_dict("records")
        yield (
            f"You can choose among {len(hardened)} hardened models. With no attack and at worst, "
            f"{', '.join(map(_point, hardened))}, and your own {_point(own)}."
        )
