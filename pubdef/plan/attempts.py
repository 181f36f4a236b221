"""The attack job behind each attempt of the search."""

from collections.abc import Sequence
from pathlib import Path

from pubdef.plan import attacks
from pubdef.plan.plan import Plan
from pubdef.study.function_cost import expected_passes
from pubdef.study.ladder import ENSEMBLE_LENGTH, FURTHER_LENGTHS, Attempt, Ladder, heats
from pubdef.study.requests import Cell
from pubdef_core.attacks.methods import COMPOSITIONS
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.provenance import digest

LONGEST_NAME = 200
"""In bytes. A file system takes 255."""


class Attempts:
    """Defines each attempt's job when it is first asked for. `cells` are the grid's and the twins'."""

    def __init__(self, plan: Plan, ladder: Ladder, cells: Sequence[Cell]) -> None:
        self.plan = plan
        self.grid = {(cell.source, cell.attack): cell for cell in cells}
        self.of_source = {cell.source: cell for cell in cells}
        self._cells: dict[Attempt, Cell] = {}
        continues = ladder.continues_heats and plan.study.search == "race"
        rounds = heats(plan.sizes["test"], 1, plan.dataset.fair_sample) if continues else []
        self._heats = [heat.images for heat in rounds]

    def cell(self, attempt: Attempt) -> Cell:
        if attempt not in self._cells:
            if attempt.level:
                self._cells[attempt] = self._longer(attempt)
            elif len(attempt.sources) > 1:
                self._cells[attempt] = self._ensemble(attempt)
            else:
                self._cells[attempt] = self._single(attempt)
        return self._cells[attempt]

    def _first(self, attempt: Attempt) -> Path | None:
        """The store of the heat before, whose images are not attacked again."""
        fewer = [images for images in self._heats if attempt.images is None or images < attempt.images]
        if not fewer:
            return None
        return self.cell(attempt.model_copy(update={"images": fewer[-1]})).store

    def _single(self, attempt: Attempt) -> Cell:
        (source,) = attempt.sources
        cell = self.grid[source, attempt.attack]
        job = self.plan.jobs[cell.store]
        attack = job["request"].attack
        cell = cell.model_copy(update={"passes": expected_passes(attack) * self.plan.networks(job["model"])})
        if source not in self.plan.study.sources or attack.method == "noise":  # Neither is raced.
            return cell
        named = self.plan.study.attack_named(attempt.attack, "attacks")
        store = attacks.store(self.plan, "test", source, named, limit=attempt.images)
        job = self.plan.jobs[store]
        first = self._first(attempt)
        attacks.define_store(self.plan, str(store), job["request"], job["model"], "test", job["parts"], first)
        return cell.model_copy(update={"store": store})

    def _ensemble(self, attempt: Attempt) -> Cell:
        study = self.plan.study
        members = [self.of_source[source] for source in attempt.sources]
        steps = ENSEMBLE_LENGTH * study.steps
        named = attacks.resolve(self.plan, study.attack_named(attempt.attack, "attacks"), "test")
        attack = _for_steps(named, attempt.attack, steps, steps).model_copy(update={"alternate": True})
        models = [self.plan.jobs[member.store]["model"] for member in members]
        return Cell(
            source="+".join(attempt.sources),
            attack=attack.name,
            store=self._escalated(attempt, attack, models, first=self._first(attempt)),
            twin=any(member.twin for member in members) or None,
            published=any(member.published for member in members) or None,
            passes=expected_passes(attack),
        )

    def _longer(self, attempt: Attempt) -> Cell:
        """It goes on from the perturbations of the run before it."""
        shorter = self.cell(attempt.model_copy(update={"level": attempt.level - 1}))
        shortest = self.cell(attempt.model_copy(update={"level": 0}))
        job = self.plan.jobs[shortest.store]
        further = [length * self.plan.study.steps for length in FURTHER_LENGTHS[: attempt.level]]
        total = job["request"].attack.steps + sum(further)
        attack = _for_steps(job["request"].attack, attempt.attack, further[-1], total)
        changes = {
            "attack": attack.name,
            "store": self._escalated(attempt, attack, job["model"], parts=[shorter.store]),
            "passes": (shorter.passes or 0) + expected_passes(attack) * self.plan.networks(job["model"]),
            "in_paper": False,
            "attacks_source": False,
        }
        return shorter.model_copy(update=changes)

    def _escalated(
        self,
        attempt: Attempt,
        attack: AttackSpec,
        model: Path | list[Path],
        parts: Sequence[Path] = (),
        first: Path | None = None,
    ) -> Path:
        source = "+".join(attempt.sources)
        folder = source if len(source.encode()) < LONGEST_NAME else digest(source)[:16]
        variant = f"@first-{attempt.images}" if attempt.images else ""
        output = f"attacks/escalated/{folder}/{attack.name}{variant}.zarr"
        request = attacks.request_for(self.plan, "test", source, attack, limit=attempt.images)
        return attacks.define_store(self.plan, output, request, model, "test", parts, first)


def _for_steps(attack: AttackSpec, name: str, steps: int, total: int) -> AttackSpec:
    """One run of `steps`, which brings the attack to `total`."""
    step_size = COMPOSITIONS[attack.method].step_size(attack.threat.epsilon, total)
    changes = {"name": f"{name}@{total}", "steps": steps, "step_size": step_size, "restarts": 1}
    return attack.model_copy(update=changes)
