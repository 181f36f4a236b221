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
    """Say what a job does, as in "training pubdef"."""
    if job.script == "generate_attack":
        return _attacking(job)
    if job.script not in DOING:
        return f"making {output}"
    name = output.name.removesuffix(".zarr")
    if output.parts[0] == "parts":
        name = output.parts[2]  # The model that it is a part of.
    return DOING[job.script].format(name=name)


def _attacking(job: Job) -> str:
    request = job["request"]
    if job["white_box"]:
        return f"attacking {request.source} with its own weights"
    source = request.source
    if isinstance(job["model"], list):
        source = f"{len(job['model'])} sources in turn"
    return f"attacking {request.split} images from {source}, by {request.attack.words}"


def _worst(outcomes: Sequence[Outcome]) -> Outcome | None:
    """Find the strongest transfer attack among those that ran on the most images."""
    transfer = [outcome for outcome in outcomes if outcome.threat == "transfer"]
    order = ranked(transfer)
    fullest = [outcome for outcome in order if outcome.attempt.images == order[0].attempt.images]
    return min(fullest, key=lambda outcome: outcome.figure, default=None)


def _figure(worst: Outcome) -> str:
    if worst.attempt.images:
        return f"{worst.figure:.1f}% of the first {worst.attempt.images} images"
    return f"{worst.figure:.1f}%"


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
    """Word a checkpoint's provisional verdict on each defense, and what the search does next."""
    progress = Progress.model_validate_json((checkpoint / PROGRESS).read_bytes())
    verdict = json.loads((checkpoint / VERDICT).read_bytes())
    lines = []
    for name, outcomes in progress.outcomes.items():
        worst = _worst(outcomes)
        if not worst:
            continue
        line = f"Provisional verdict: {name} keeps {_figure(worst)} at worst"
        if name in verdict["defenses"]:
            line += f", and {verdict['defenses'][name]['clean']:.1f}% with no attack"
        lines.append(f"{line}.")
    return "\n".join([*lines, _next_rung(ladder, progress)])


@dataclass
class Outlook:
    """What the workflow knows and its logger shows. Both are in Snakemake's process."""

    jobs: Mapping[Path, Job] = field(default_factory=dict)
    passes: float = 0
    """The passes left in the whole run, at the last update."""
    rung_passes: float | None = None
    """The passes left before a search's next verdict."""
    worst: str = ""
    """Each defense's worst case so far, in words."""
    updates: int = 0

    def update(self, plan: Plan, results: Path) -> None:
        self.jobs = plan.jobs
        self.passes = passes_left(plan, results)
        self.updates += 1
        if not plan.search:
            return
        progress = plan.search.known[-1]
        self.rung_passes = None
        if progress.rung:
            self.rung_passes = passes_left(plan, results, checkpoint_of(progress.rung))
        lowest = {name: _worst(outcomes) for name, outcomes in progress.outcomes.items()}
        self.worst = ", ".join(f"{name} {worst.figure:.0f}%" for name, worst in lowest.items() if worst)

    def doing(self, output: str) -> str:
        job = self.jobs.get(Path(output))
        if job is None:
            return f"making {output}"
        return doing(Path(output), job)


OUTLOOK = Outlook()
