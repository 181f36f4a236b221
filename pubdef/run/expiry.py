"""Finds the results that are stale although their fingerprint is unchanged.

A user's function, a factory or a download can change with no change in any setting.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.plan import TASK, Plan
from pubdef.plan.search import scores_of
from pubdef.run import workers
from pubdef_core.progress import status_line


def expired_outputs(plan: Plan, results: Path, preload: Iterable[str] | None) -> set[Path]:
    """Return the outputs that must be computed anew. `preload` is for the process that checks them."""
    return _function_scores(plan) | _changed(plan, results, preload)


def _function_scores(plan: Plan) -> set[Path]:
    """Return every score of a `predict` function, on any rung that a search may come to."""
    found = set()
    for path, job in plan.made_by("score").items():
        if plan.is_function(job["model"]):
            found.add(path)
            if plan.search:
                rungs = range(1, len(plan.search.ladder.rungs) + 1)
                found.update(scores_of(rung, job["model"].name) for rung in rungs)
    return found


def _may_change(model: Path, spec: ModelSpec) -> bool:
    # A public source stays a model that an attacker may have, whatever is published later.
    is_source = "models" in model.parts[:2]
    return spec.may_read_files or (spec.is_unpinned and not is_source)


def _changed(plan: Plan, results: Path, preload: Iterable[str] | None) -> set[Path]:
    """Return the models and images that may change, apart from those that come out the same when rebuilt."""
    doubtful = set()
    saved: dict[str, dict[str, Any]] = {}
    for path, job in plan.made_by("fetch_model").items():
        if _may_change(path, job["spec"]):
            doubtful.add(path)
            if (results / path).exists():
                saved[str(path)] = job["spec"].settings()
    owner = plan.study.owner
    if owner and owner.preprocess:
        doubtful |= {TASK, *plan.made_by("prepare_data")}
        saved[str(TASK)] = {"spec": plan.study.data.settings(), "owner": owner.settings()}

    if not saved or not (results / TASK).exists():
        return doubtful
    with status_line(lambda: "checking whether the model or its images have changed"):
        return doubtful - set(workers.probe(saved, results, preload))
