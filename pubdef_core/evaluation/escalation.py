"""More effort on the leading attacks, for as long as it lowers one model's worst case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pubdef_core.evaluation.predictions import Predictions, Scored, Stopped
from pubdef_core.evaluation.race import stopped_alone
from pubdef_core.provenance import digest
from pubdef_core.study.attack_methods import ESCALATED
from pubdef_core.study.requests import Cell, Escalation, Request

FLOOR = 10.0
"""A model at this accuracy is broken, and no more is spent on it."""
SEARCH_IMAGES = 300
"""Where there are more, only the attacks that are found run on all of them."""
PATIENCE = 2
"""Sources in a row that add nothing, after which no more are tried."""
CORE, NOISE = 3, 2.0
"""The first sources stay unless they cost more points than this. A short run understates what they add."""
LENGTHS = ((3, -100.0), (9, 3.0), (27, 0.0))
"""Each multiple of an attack's steps, and the points that it must gain for the next to be tried.

An ensemble's gain may show only in a long run, so the second is tried whatever the first gives.
"""
LEAD = 2.0
"""Points by which another attack must lead `dim` to be escalated too."""
Members = tuple[str, ...]


@dataclass
class Search:
    """`run` makes an attack from the mean logits of some models, and says which images the target gets right.

    `whole` holds that for the cells that have run on every image.
    """

    settings: Escalation
    whole: Sequence[tuple[Scored, np.ndarray]]
    rungs: Sequence[Predictions]
    run: Callable[[Cell, Request, list[Path]], np.ndarray]
    effort: list[dict[str, Any]] = field(default_factory=list)
    """A row for each attack that was tried, and for the cell that led before."""

    def __post_init__(self) -> None:
        # Cells that ran on only for another model's sake must not steer this model's search.
        self.stopped = stopped_alone(self.rungs, self.settings.kept)
        gone = {(early.cell.source, early.cell.attack) for early in self.stopped}
        self.whole = [(cell, own) for cell, own in self.whole if (cell.source, cell.attack) not in gone]
        self.images = len(self.whole[0][1])
        self.count = min(self.images, SEARCH_IMAGES)
        self._known = {
            (tuple(sorted(self.settings.members[cell.source])), cell.attack, 1, n): 100 * correct[:n].mean()
            for cell, correct in self.whole
            if cell.threat == "transfer" and cell.source in self.settings.members
            for n in (self.count, self.images)
        }

    def _attempt(self, threat: str, members: Members, name: str, length: int, count: int) -> float:
        if (key := (members := tuple(sorted(members)), name, length, count)) in self._known:
            return self._known[key]
        request, source = self.settings.requests[name], "+".join(members)
        attack, limit = request.attack, count if count < self.images else None
        steps = (attack.steps or 0) * length
        # Long runs transfer better with steps that stay large enough to cross the budget many times.
        size = max((attack.step_size or 0) / length, min(attack.step_size or 0, attack.threat.epsilon / 8))
        attack = attack.model_copy(update={"name": f"{name}@{steps}", "steps": steps, "step_size": size})
        folder = source if len(source.encode()) < 200 else digest(source)[:16]
        store = Path("attacks/escalated", folder, f"{attack.name}{f'@first-{limit}' if limit else ''}.zarr")
        cell = Cell(source=source, attack=attack.name, store=store, twin=threat == "twin" or None)
        request = request.model_copy(update={"attack": attack, "source": source, "limit": limit})
        self._known[key] = 100 * self.run(cell, request, [self.settings.models[m] for m in members]).mean()
        self._note(threat, source, attack.name, attack.passes * len(members), self._known[key], count)
        return self._known[key]

    def _note(self, threat: str, source: str, attack: str, passes: int, accuracy: float, n: int) -> None:
        row = {"threat": threat, "source": source, "attack": attack, "passes": passes}
        self.effort.append(row | {"accuracy": round(float(accuracy), 10), "n": n})

    def _climb(self, threat: str, ranked: Sequence[Members], name: str) -> None:
        members, length, misses = ranked[0], 1, 0
        lowest = self._attempt(threat, members, name, 1, self.count)
        best_short = (lowest, members)
        for other in ranked[1:]:
            if lowest > FLOOR and misses < PATIENCE and not set(other) <= set(members):
                joined = tuple(dict.fromkeys((*members, *other)))
                accuracy = self._attempt(threat, joined, name, 1, self.count)
                misses = 0 if accuracy < lowest else misses + 1
                if accuracy <= lowest + (NOISE if len(joined) <= CORE else 0):
                    members, lowest = joined, accuracy
                best_short = min(best_short, (lowest, members))
        for longer, needed in LENGTHS if lowest > FLOOR else ():
            gain = lowest - self._attempt(threat, members, name, longer, self.count)
            length, lowest = (longer, lowest - gain) if gain > 0 else (length, lowest)
            if gain < needed or lowest <= FLOOR:
                break
        if best_short[0] < lowest:  # Sources stayed that weakened it, and no long run made up for them.
            self._attempt(threat, best_short[1], name, 1, self.images)
        self._attempt(threat, members, name, length, self.images)

    def escalate(self) -> list[dict[str, Any]]:
        """First from the public sources, and then from the twin with them."""
        cells = [Stopped(cell, 100 * correct.mean(), len(correct)) for cell, correct in self.whole]
        # Those that the race let go furthest come first, since fewer images give a rougher figure.
        cells = sorted([*cells, *self.stopped], key=lambda entry: (-entry.n, entry.accuracy))
        cells = [entry for entry in cells if entry.cell.source in self.settings.members]
        public = [entry for entry in cells if entry.cell.threat == "transfer"]
        for threat in ("transfer", "twin"):
            own = [entry for entry in cells if entry.cell.threat == threat]
            if not own or min([own[0].accuracy, *(row["accuracy"] for row in self.effort)]) <= FLOOR:
                continue
            ranked = list(dict.fromkeys(tuple(self.settings.members[e.cell.source]) for e in (*own, *public)))
            leader, dim = own[0], next((entry for entry in own if entry.cell.attack == "dim"), None)
            request = self.settings.requests.get(leader.cell.attack)
            passes = (request or self.settings.requests[ESCALATED]).attack.passes * len(ranked[0])
            self._note(threat, leader.cell.source, leader.cell.attack, passes, leader.accuracy, leader.n)
            self._climb(threat, ranked, ESCALATED)
            if request and (not dim or dim.n < leader.n or dim.accuracy - leader.accuracy >= LEAD):
                self._climb(threat, ranked, leader.cell.attack)
        return self.effort
