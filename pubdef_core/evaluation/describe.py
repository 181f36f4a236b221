"""What a cell is to one scored model: its threat, and what its store says of the attack."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pubdef_core.evaluation.predictions import Scored, Threat
from pubdef_core.study.requests import Cell


def _threat(cell: Cell, held: set[str], own: set[str]) -> Threat:
    """The weights decide, not the names: a target that is also a source is under white-box attack."""
    if held >= own:
        return "white-box"
    if held & own or not cell.public:
        return "leaked"
    return "twin" if cell.twin else "transfer" if cell.bounded else "unbounded"


def describe(
    cell: Cell,
    store: Mapping[str, Any],
    column: Callable[[str], np.ndarray | None],
    members: Sequence[Sequence[str]],
    predicted: np.ndarray,
    labels: np.ndarray,
) -> Scored:
    """`store` is a store's attributes and `column` reads its arrays. `members` are the model's identities."""

    def percent(name: str, equal_to: Any = 1) -> float | None:
        return None if (values := column(name)) is None else float(100 * np.mean(values == equal_to))

    held, lengths = set(store["source_identities"]), column("l2")
    found = {"source_accuracy": percent("source_predicted", labels), "clipped": percent("clipped")}
    if "beyond_budget" in store:
        cell = cell.model_copy(update={"bounded": not store["beyond_budget"]})
        found = {"clipped": 100 * store["beyond_budget"] / len(labels), "distance": store["largest_distance"]}
    return Scored(
        **cell.model_dump(include={"source", "attack", "group", "in_paper", "attacks_source"}) | found,
        store=cell.store.as_posix(),
        threat=_threat(cell, held, {identity for member in members for identity in member}),
        stuck=percent("stuck") or 0.0,
        distortion=0.0 if lengths is None else float(lengths.mean()),
        leaked=[number for number, member in enumerate(members) if held & set(member)],
        target_hit=percent("target", predicted),
    )
