"""The scoring jobs and the checkpoint of each rung of the search.

A rung's jobs are known only once the rung below has been scored. Until then the plan holds the jobs of an
imagined model that never breaks, which dry runs and estimates go by.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pubdef.plan.attempts import Attempts
from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.plan.scores import checks_behind, define_scores
from pubdef.plan.search import checkpoint_of, scores_of
from pubdef.study.climbing import GAIN, Outcome, Progress, advance
from pubdef.study.facts import Facts
from pubdef.study.ladder import Attempt, Ladder
from pubdef.study.requests import Cell

IMAGINED_ACCURACY = 50
"""Where the imagined model starts."""


def _on_all_images(progress: Progress, defense: str) -> list[Outcome]:
    return [outcome for outcome in progress.outcomes.get(defense, ()) if outcome.attempt.images is None]


class Rungs:
    """Defines the jobs of a ladder. `cells` are those of the grid and of the twins."""

    def __init__(
        self, plan: Plan, ladder: Ladder, facts: Facts, cells: Sequence[Cell], defenses: Mapping[str, Path]
    ) -> None:
        self.plan = plan
        self.ladder = ladder
        self.facts = facts
        self.defenses = defenses
        self.attempts = Attempts(plan, ladder, cells)

    def define_from(self, progress: Progress) -> Progress:
        """Define the next rung and imagine the rest. Return the progress after the last of them."""
        while progress.rung is not None:
            self._define_rung(progress.rung, progress)
            imagined = {
                name: [self._imagine(name, attempt, progress.rung, progress) for attempt in attempts]
                for name, attempts in progress.attempts.items()
            }
            progress = advance(self.ladder, progress, imagined)
        return progress

    def cells_on_all_images(self, progress: Progress, defense: str) -> list[Cell]:
        """List the cells that reached every image, for any defense. Another defense's twin is left out."""
        cells = []
        for name in progress.outcomes:
            for outcome in _on_all_images(progress, name):
                needs_no_twin = set(outcome.attempt.sources) <= self.plan.study.sources.keys()
                if name == defense or needs_no_twin:
                    cells.append(self.attempts.cell(outcome.attempt))
        return list(dict.fromkeys(cells))

    def define_scores(self, output: Path, defense: str, cells: list[Cell], progress: Progress) -> Path:
        """Define a defense's scoring on the next rung, or its final scoring if the search has ended."""
        images = None
        if progress.rung:
            images = self.ladder.rungs[progress.rung - 1].images
        below = [scores_of(rung, defense) for rung in progress.climbed.get(defense, ())]
        define_scores(self.plan, output, self.defenses[defense], "test", cells, images, rungs=below)

        answered = len(_on_all_images(progress, defense))
        if images is None and answered:  # It takes over those cells' answers, and the clean ones.
            job = self.plan.jobs[output]
            share = 1 - (answered + 1) / (len(cells) + 1)
            self.plan.jobs[output] = replace(job, cost=replace(job.cost, passes=job.cost.passes * share))
        self.wait(output, progress)
        return output

    def wait(self, output: Path, progress: Progress) -> None:
        """Mark a job as one that waits for the rungs so far, since they decide its inputs."""
        after = None
        if progress.climbed:
            after = checkpoint_of(max(rungs[-1] for rungs in progress.climbed.values()))
        job = self.plan.jobs[output]
        self.plan.jobs[output] = replace(job, extras={**job.extras, "rung": progress.rung, "after": after})

    def _imagine(self, defense: str, attempt: Attempt, rung: int, progress: Progress) -> Outcome:
        """Make up an outcome for a model that never breaks, where more sources and steps always gain."""
        accuracies = [outcome.accuracy for outcome in _on_all_images(progress, defense)]
        lowest = min(accuracies, default=IMAGINED_ACCURACY)
        gain = len(attempt.sources) / 100
        if attempt.level:
            gain = 1.5 * GAIN
        threat = "twin" if self.attempts.cell(attempt).twin else "transfer"
        return Outcome(attempt=attempt, rung=rung, accuracy=lowest - gain, threat=threat)

    def _define_rung(self, rung: int, progress: Progress) -> None:
        scores = {}
        tried = {}
        for name, attempts in progress.attempts.items():
            earlier = []
            if self.ladder.rungs[rung - 1].images is None:
                earlier = [self.attempts.cell(outcome.attempt) for outcome in _on_all_images(progress, name)]
            tried[name] = [self.attempts.cell(attempt) for attempt in attempts]
            scores[name] = self.define_scores(scores_of(rung, name), name, earlier + tried[name], progress)

        shown = self._scores_for_verdict(rung, progress)
        models = {name: self.defenses[name] for name in shown}
        shown_cells = [cell for store in shown.values() for cell in self.plan.jobs[store]["cells"]]
        inputs = {
            "scores": scores,
            "predictions": shown,
            "accuracies": checks_behind(self.plan, models.values(), shown_cells),
            "models": models,
            "images": self.plan.images("test"),
        }
        settings = {"ladder": self.ladder, "progress": progress, "tried": tried, "facts": self.facts}
        self.plan.jobs[checkpoint_of(rung)] = Job("climb", inputs, settings)
        self.wait(checkpoint_of(rung), progress)

    def _scores_for_verdict(self, rung: int, progress: Progress) -> dict[str, Path]:
        """Pick each defense's latest scores on the most images that any defense has met."""

        def images(number: int) -> int:
            return self.ladder.rungs[number - 1].images or self.plan.sizes["test"]

        climbed = {name: list(progress.climbed.get(name, ())) for name in self.defenses}
        for name in progress.attempts:
            climbed[name].append(rung)
        most = max(images(number) for numbers in climbed.values() for number in numbers)
        shown = {}
        for name, numbers in climbed.items():
            fullest = [number for number in numbers if images(number) == most]
            if fullest:
                shown[name] = scores_of(fullest[-1], name)
        return shown
