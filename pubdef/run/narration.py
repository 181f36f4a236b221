"""A run in words, for the person who waits: what is being tried, the worst case so far, and what is left."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pubdef.plan.estimate import passes_left
from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.plan.search import checkpoint_of
from pubdef.report.console import VERDICT
from pubdef.study.climbing import PROGRESS, Outcome, Progress, ranked
from pubdef.study.ladder import Ladder

DOING = {
    "describe_data": "looking at the images",
    "prepare_data": "reading the {name} images",
    "fetch_model": "loading {name}",
    "fit_head": "fitting {name} to the classes",
    "train": "training {name}",
    "check_model": "measuring the clean accuracy of {name}",
    "score": "scoring {name}",
    "climb": "writing the verdict so far",
    "tabulate": "writing the tables",
    "write_page": "writing the report",
}


def doing(output: Path, job: Job) -> str:
    if job.script != "generate_attack":
        name = output.parts[2] if output.parts[0] == "parts" else output.name.removesuffix(".zarr")
        return DOING.get(job.script, f"making {output}").format(name=name)
    request = job["request"]
    if job["white_box"]:
        return f"attacking {request.source} with its own weights"
    source = f"{len(job['model'])} sources in turn" if isinstance(job["model"], list) else request.source
    return f"attacking {request.split} images from {source}, by {request.attack.words}"


def _worst(outcomes: Sequence[Outcome]) -> Outcome | None:
    transfer = [outcome for outcome in outcomes if outcome.threat == "transfer"]
    order = ranked(transfer)
    fullest = [outcome for outcome in order if outcome.attempt.images == order[0].attempt.images]
    return min(fullest, key=lambda outcome: outcome.figure, default=None)


def _figure(worst: Outcome) -> str:
    images = f" of the first {worst.attempt.images} images" if worst.attempt.images else ""
    return f"{worst.figure:.1f}%{images}"


def _next_rung(ladder: Ladder, progress: Progress) -> str:
    if progress.rung is None:
        return "That was the last rung of the search."
    rung = ladder.rungs[progress.rung - 1]
    attempts = {attempt for own in progress.attempts.values() for attempt in own}
    sources = sorted({source for attempt in attempts for source in attempt.sources})
    what = {
        "cells": f"{len(attempts)} short attack(s) from {', '.join(sources)}",
        "ensembles": f"{len(attempts)} attack(s) from several sources in turn",
        "finalists": f"the {len(attempts)} leading attack(s)",
        "longer": f"more steps for the {len(attempts)} leading attack(s)",
    }
    images = f"the first {rung.images}" if rung.images else "all"
    return f"Next, against {', '.join(progress.attempts)}: {what[rung.kind]}, on {images} images."


def after_rung(ladder: Ladder, checkpoint: Path) -> str:
    progress = Progress.model_validate_json((checkpoint / PROGRESS).read_bytes())
    verdict = json.loads((checkpoint / VERDICT).read_bytes())
    lines = []
    for name, outcomes in progress.outcomes.items():
        if worst := _worst(outcomes):
            row = verdict["defenses"].get(name)
            clean = f", and {row['clean']:.1f}% with no attack" if row else ""
            lines.append(f"Provisional verdict: {name} keeps {_figure(worst)} at worst{clean}.")
    return "\n".join([*lines, _next_rung(ladder, progress)])


@dataclass
class Outlook:
    """What the workflow knows and its logger shows. Both are in Snakemake's process."""

    jobs: Mapping[Path, Job] = field(default_factory=dict)
    passes: float = 0
    """To the end, as they stood at the last update."""
    rung_passes: float | None = None
    """To the next verdict of a search."""
    worst: str = ""
    updates: int = 0

    def update(self, plan: Plan, results: Path) -> None:
        self.jobs = plan.jobs
        self.passes = passes_left(plan, results)
        self.updates += 1
        if not plan.search:
            return
        progress = plan.search.known[-1]
        self.rung_passes = passes_left(plan, results, checkpoint_of(progress.rung)) if progress.rung else None
        lowest = {name: _worst(outcomes) for name, outcomes in progress.outcomes.items()}
        self.worst = ", ".join(f"{name} {worst.figure:.0f}%" for name, worst in lowest.items() if worst)

    def doing(self, output: str) -> str:
        job = self.jobs.get(Path(output))
        return doing(Path(output), job) if job else f"making {output}"


OUTLOOK = Outlook()
