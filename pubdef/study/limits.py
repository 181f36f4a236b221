"""The size of a study, counted from its keys before any of its models is listed."""

import math

from pubdef.study.defenses import Dverge, Pool, PubDef, Trained
from pubdef.study.schema import Study
from pubdef.study.sources import TrainedSource
from pubdef_core.settings import Section
from pubdef_core.validation import KeyProblem

MAX_JOBS = 100_000
"""The paper's largest study has about 5,000."""


def _jobs(entry: Section | None) -> int:
    """Count the jobs that make one model."""
    if isinstance(entry, TrainedSource):
        return _jobs(entry.train)
    if isinstance(entry, Pool):
        return entry.length * _jobs(entry.member)
    if not isinstance(entry, Trained):
        return 1
    candidates = math.prod(map(len, entry.choices.values()))
    each = 1
    if candidates > 1:
        each += 1  # It is scored.
    if isinstance(entry, Dverge):
        each += max([entry.members, *entry.tune.get("members", ())])  # Its members' normal training.
    responses = 0
    if isinstance(entry, PubDef):
        responses = entry.rounds
        if entry.against == "auto":
            responses += entry.swaps
    return candidates * each + 3 * responses  # A response is made, trained on and scored.


class JobCount:
    """Adds up a study's jobs, and names the key that takes it past the limit."""

    def __init__(self, study: Study) -> None:
        self.total = 0
        self.add("attacks", len(study.sources) * len(study.attacks))
        for name, source in study.sources.items():
            self.add(f"sources.{name}", _jobs(source))
        for name, defense in study.defenses.items():
            self.add(f"defenses.{name}", _jobs(defense))
        if study.game:
            self.add_models("game", study.game.defender, len(study.game.strategies))

    def add_models(self, key: str, recipe: Trained, count: int) -> None:
        """Count so many models of one recipe, each of which is trained and scored."""
        self.add(key, count * (_jobs(recipe) + 1))

    def add(self, key: str, jobs: int) -> None:
        self.total += jobs
        if self.total > MAX_JOBS:
            problem = f"this takes the study to {self.total:,} jobs, past the limit of {MAX_JOBS:,}."
            raise KeyProblem(key, f"{problem} Make it smaller, or split the study.")
