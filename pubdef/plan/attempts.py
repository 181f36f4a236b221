"""The attack job behind each attempt of the search."""

from collections.abc import Sequence
from pathlib import Path

from pubdef.plan import attacks
from pubdef.plan.plan import Plan
from pubdef.study.function_cost import expected_passes
from pubdef.study.ladder import ENSEMBLE_LENGTH, FURTHER_LENGTHS, Attempt, Ladder, race_rounds
from pubdef.study.requests import Cell
from pubdef_core.attacks.methods import COMPOSITIONS
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.provenance import digest

LONGEST_NAME = 200
"""The most bytes in the name of an ensemble's folder. A file system allows 255."""


class Attempts:
    """Defines each attempt's job when it is first asked for. `cells` are the grid's and the twins'."""

    def __init__(self, plan: Plan, ladder: Ladder, cells: Sequence[Cell]) -> None:
        self.plan = plan
        self._grid = {(cell.source, cell.attack): cell for cell in cells}
        self._cell_of_source = {cell.source: cell for cell in cells}
        self._defined: dict[Attempt, Cell] = {}
        self._round_images: list[int] = []
        """The sizes of the rounds whose stores the next round builds on."""
        if ladder.staged and plan.study.search == "race":
            rounds = race_rounds(plan.sizes["test"], 1, plan.dataset.fair_sample)
            self._round_images = [each.images for each in rounds]

    def cell(self, attempt: Attempt) -> Cell:
        """Return the attempt's cell, and define its store if it is new."""
        if attempt not in self._defined:
            if attempt.level:
                self._defined[attempt] = self._longer(attempt)
            elif len(attempt.sources) > 1:
                self._defined[attempt] = self._ensemble(attempt)
            else:
                self._defined[attempt] = self._single(attempt)
        return self._defined[attempt]

    def _round_before(self, attempt: Attempt) -> Path | None:
        """Return the same attack's store in the round before, whose images are not attacked again."""
        fewer = [images for images in self._round_images if attempt.images is None or images < attempt.images]
        if not fewer:
            return None
        return self.cell(attempt.model_copy(update={"images": fewer[-1]})).store

    def _single(self, attempt: Attempt) -> Cell:
        """Define a cell of the grid on the attempt's images."""
        (source,) = attempt.sources
        cell = self._grid[source, attempt.attack]
        job = self.plan.jobs[cell.store]
        attack = job["request"].attack
        cell = cell.model_copy(update={"passes": expected_passes(attack) * self.plan.networks(job["model"])})
        is_twin = source not in self.plan.study.sources
        if is_twin or attack.method == "noise":  # Neither is raced.
            return cell
        named = self.plan.study.attack_named(attempt.attack, "attacks")
        store = attacks.store(self.plan, "test", source, named, limit=attempt.images)
        # Define that store once more, now as one that builds on the round before.
        job = self.plan.jobs[store]
        first = self._round_before(attempt)
        attacks.define_store(self.plan, str(store), job["request"], job["model"], "test", job["parts"], first)
        return cell.model_copy(update={"store": store})

    def _ensemble(self, attempt: Attempt) -> Cell:
        """Define an attack that asks several sources in turn."""
        study = self.plan.study
        members = [self._cell_of_source[source] for source in attempt.sources]
        steps = ENSEMBLE_LENGTH * study.steps
        named = attacks.resolve(self.plan, study.attack_named(attempt.attack, "attacks"), "test")
        attack = _for_steps(named, attempt.attack, steps, steps).model_copy(update={"alternate": True})
        models = [self.plan.jobs[member.store]["model"] for member in members]
        return Cell(
            source="+".join(attempt.sources),
            attack=attack.name,
            store=self._escalated_store(attempt, attack, models, first=self._round_before(attempt)),
            twin=any(member.twin for member in members) or None,
            published=any(member.published for member in members) or None,
            passes=expected_passes(attack),
        )

    def _longer(self, attempt: Attempt) -> Cell:
        """Define a run that goes on from the perturbations of the run before it."""
        shorter = self.cell(attempt.model_copy(update={"level": attempt.level - 1}))
        shortest = self.cell(attempt.model_copy(update={"level": 0}))
        job = self.plan.jobs[shortest.store]
        further = [length * self.plan.study.steps for length in FURTHER_LENGTHS[: attempt.level]]
        total = job["request"].attack.steps + sum(further)
        attack = _for_steps(job["request"].attack, attempt.attack, further[-1], total)
        changes = {
            "attack": attack.name,
            "store": self._escalated_store(attempt, attack, job["model"], parts=[shorter.store]),
            "passes": (shorter.passes or 0) + expected_passes(attack) * self.plan.networks(job["model"]),
            "in_paper": False,
            "attacks_source": False,
        }
        return shorter.model_copy(update=changes)

    def _escalated_store(
        self,
        attempt: Attempt,
        attack: AttackSpec,
        model: Path | list[Path],
        parts: Sequence[Path] = (),
        first: Path | None = None,
    ) -> Path:
        source = "+".join(attempt.sources)
        folder = source
        if len(source.encode()) >= LONGEST_NAME:
            folder = digest(source)[:16]
        name = attack.name
        if attempt.images:
            name += f"@first-{attempt.images}"
        request = attacks.request_for(self.plan, "test", source, attack, limit=attempt.images)
        output = f"attacks/escalated/{folder}/{name}.zarr"
        return attacks.define_store(self.plan, output, request, model, "test", parts, first)


def _for_steps(attack: AttackSpec, name: str, steps: int, total: int) -> AttackSpec:
    """Return the attack as one run of `steps`, after which it has taken `total` steps in all."""
    step_size = COMPOSITIONS[attack.method].step_size(attack.threat.epsilon, total)
    changes = {"name": f"{name}@{total}", "steps": steps, "step_size": step_size, "restarts": 1}
    return attack.model_copy(update=changes)
