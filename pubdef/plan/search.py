"""The jobs of the search. Those of a rung are known only once the rung below has been scored.

Until then the plan holds the jobs of a model that stands up to everything, for dry runs and estimates.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pubdef.plan import attacks
from pubdef.plan.attempts import Attempts
from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.study.climbing import GAIN, PROGRESS, Outcome, Progress, advance
from pubdef.study.facts import Facts
from pubdef.study.ladder import Attempt, Ladder
from pubdef.study.requests import Cell
from pubdef_core.errors import PubDefError


def checkpoint_of(rung: int) -> Path:
    return Path(f"search/{rung}")


def scores_of(rung: int, defense: str) -> Path:
    return Path(f"predictions/search/{rung}/{defense}.zarr")


def _on_all_images(outcomes: Sequence[Outcome]) -> list[Attempt]:
    return [outcome.attempt for outcome in outcomes if outcome.attempt.images is None]


class Search:
    """`define_ending` defines the jobs that follow the last rung, from the search as it has ended."""

    def __init__(
        self,
        plan: Plan,
        ladder: Ladder,
        facts: Facts,
        cells: Sequence[Cell],
        defenses: Mapping[str, Path],
        define_ending: Callable[["Search", Progress], None],
    ) -> None:
        self.plan = plan
        self.ladder = ladder
        self.facts = facts
        self.defenses = defenses
        self.attempts = Attempts(plan, ladder, cells)
        self._define_ending = define_ending
        self.known = [advance(ladder, Progress(), {})]
        """The progress before each rung, as far as it has been read."""
        self._define_from(self.known[0])

    def follow(self, finished: Callable[[Path], Path | None], until: int | None = None) -> None:
        """Define the jobs up to rung `until`, or to the end, by the decisions of the rungs below.

        `finished` gives the folder of a rung's checkpoint, or None to stop there.
        """
        for position in range(len(self.ladder.rungs) + 1):
            rung = self.known[position].rung
            if rung == until:
                return
            if rung is None:
                raise PubDefError(f"The search does not reach rung {until}.")
            folder = finished(checkpoint_of(rung))
            if folder is None:
                return
            progress = Progress.model_validate_json((folder / PROGRESS).read_bytes())
            if progress.ladder != self.known[0].ladder:  # An earlier study left it.
                return
            if self.known[position + 1 : position + 2] != [progress]:
                self.known[position + 1 :] = [progress]
                self._define_from(progress)

    def follow_stored(self, results: Path) -> None:
        """As far as the results go."""
        self.follow(lambda folder: results / folder if (results / folder / PROGRESS).exists() else None)

    def cells_on_all_images(self, progress: Progress, defense: str) -> list[Cell]:
        """Its own, and those that ran for another defense, unless they needed that one's twin."""
        cells = []
        for name, outcomes in progress.outcomes.items():
            for attempt in _on_all_images(outcomes):
                if name == defense or set(attempt.sources) <= self.plan.study.sources.keys():
                    cells.append(self.attempts.cell(attempt))
        return list(dict.fromkeys(cells))

    def score(self, output: Path, defense: str, cells: list[Cell], progress: Progress) -> Path:
        """Define the scoring on rung `progress.rung`, or the last one. It takes over the earlier answers."""
        images = self.ladder.rungs[progress.rung - 1].images if progress.rung else None
        rungs = [scores_of(rung, defense) for rung in progress.climbed.get(defense, ())]
        attacks.predictions(
            self.plan, str(output), self.defenses[defense], "test", cells, images, rungs=rungs
        )

        job = self.plan.jobs[output]
        known = len(_on_all_images(progress.outcomes.get(defense, ()))) if images is None else 0
        share = 1 - (known + 1) / (len(cells) + 1) if known else 1
        self.plan.jobs[output] = replace(job, cost=replace(job.cost, passes=job.cost.passes * share))
        self.wait(output, progress)
        return output

    def wait(self, output: Path, progress: Progress) -> None:
        """Mark a job as one whose inputs the rungs so far have decided."""
        job = self.plan.jobs[output]
        last = max((rungs[-1] for rungs in progress.climbed.values()), default=None)
        extras = {"rung": progress.rung, "after": checkpoint_of(last) if last else None}
        self.plan.jobs[output] = replace(job, extras={**job.extras, **extras})

    def _define_from(self, progress: Progress) -> None:
        while progress.rung is not None:
            self._define_rung(progress.rung, progress)
            progress = advance(self.ladder, progress, self._imagined(progress.rung, progress))
        self._define_ending(self, progress)

    def _imagined(self, rung: int, progress: Progress) -> dict[str, list[Outcome]]:
        """Of a model that never breaks, and under which more sources and more steps always gain."""

        def outcome(name: str, attempt: Attempt) -> Outcome:
            earlier = [known for known in progress.outcomes.get(name, ()) if known.attempt.images is None]
            lowest = min((known.accuracy for known in earlier), default=50)
            gain = 1.5 * GAIN if attempt.level else len(attempt.sources) / 100
            threat = "twin" if self.attempts.cell(attempt).twin else "transfer"
            return Outcome(attempt=attempt, rung=rung, accuracy=lowest - gain, threat=threat)

        return {name: [outcome(name, attempt) for attempt in own] for name, own in progress.attempts.items()}

    def _define_rung(self, rung: int, progress: Progress) -> None:
        is_whole = self.ladder.rungs[rung - 1].images is None
        scores = {}
        tried = {}
        for name, attempts in progress.attempts.items():
            earlier = _on_all_images(progress.outcomes.get(name, ())) if is_whole else []
            cells = [self.attempts.cell(attempt) for attempt in (*earlier, *attempts)]
            scores[name] = self.score(scores_of(rung, name), name, cells, progress)
            tried[name] = cells[len(earlier) :]

        shown = self._shown(rung, progress)
        models = {name: self.defenses[name] for name in shown}
        shown_cells = [cell for store in shown.values() for cell in self.plan.jobs[store]["cells"]]
        inputs = {
            "scores": scores,
            "predictions": shown,
            "accuracies": attacks.checks_behind(self.plan, models.values(), shown_cells),
            "models": models,
            "images": self.plan.images("test"),
        }
        settings = {"ladder": self.ladder, "progress": progress, "tried": tried, "facts": self.facts}
        self.plan.jobs[checkpoint_of(rung)] = Job("climb", inputs, settings)
        self.wait(checkpoint_of(rung), progress)

    def _shown(self, rung: int, progress: Progress) -> dict[str, Path]:
        """For the verdict so far: the latest scores on the most images that any defense has met."""

        def images(number: int) -> int:
            return self.ladder.rungs[number - 1].images or self.plan.sizes["test"]

        climbed = {name: list(progress.climbed.get(name, ())) for name in self.defenses}
        for name in progress.attempts:
            climbed[name].append(rung)
        most = max(images(number) for numbers in climbed.values() for number in numbers)
        shown = {}
        for name, numbers in climbed.items():
            if fullest := [number for number in numbers if images(number) == most]:
                shown[name] = scores_of(fullest[-1], name)
        return shown
