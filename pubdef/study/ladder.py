"""The search for a worst case, as a ladder of rungs. Each rung is a few attacks, and the cheapest is first.

The rungs follow from the study alone. Which attacks run on a rung follows from the scores below it, and
`climbing.py` decides that.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from pubdef_core.settings import Section

FLOOR = 10.0
"""A model at this accuracy is broken, and climbs no further."""

FINALISTS = 3
SCHEDULE = {50: (0.25, 8), 200: (0.06, FINALISTS), 800: (0.03, FINALISTS)}
"""After so many images of a race, this share of the cells may go on, or this number if that is more.
Fifty images cannot order cells that are five points apart."""

LEADERS = 2
"""The ensembles that run on all images, and the attacks that get more steps."""
ENSEMBLE_LENGTH = 2
FURTHER_LENGTHS = (3, 5, 15)
"""In multiples of the study's `steps`: an ensemble's first run, and what each longer run adds."""


class Attempt(Section):
    """One attack of the search. It does not name a target, so all models on the same images share it."""

    sources: tuple[str, ...]
    """Several are attacked in turn, one at each step."""
    attack: str
    images: int | None = None
    """It runs on the first so many test images, or else on all."""
    level: int = 0
    """How many times its run has been made longer."""


class Rung(Section):
    kind: Literal["cells", "ensembles", "finalists", "longer"]
    defenses: list[str]
    """Those that climb it."""
    images: int | None = None
    attempts: dict[str, list[Attempt]] = Field(default_factory=dict)
    """For a defense, those that need no choice."""
    kept: int = 0
    """Of `finalists`: the most that go on from the rung below."""
    level: int = 0
    """Of `longer`: which of the longer runs it is, from 1."""


class Ladder(Section):
    rungs: list[Rung]
    floor: float = FLOOR
    robust: list[str] = Field(default_factory=list)
    """The single sources that were trained against attacks."""
    normal: list[str] = Field(default_factory=list)
    """The other single sources."""
    on_logits: list[str] = Field(default_factory=list)
    """The attacks that an ensemble can run."""
    with_steps: list[str] = Field(default_factory=list)
    """The attacks that can go on for more steps."""
    continues_heats: bool = False
    """Whether an attack keeps the images of its last heat. Otherwise its store is that of a full grid."""


class Heat(NamedTuple):
    """One round of a race."""

    images: int
    kept: int


def heats(images: int, cells: int, fewest: int | None = None) -> list[Heat]:
    """The rounds of a race of so many cells. One runs only where it is much shorter than the whole.

    None has under `fewest` images, since it would drop an attack on a class that it has not seen.
    """
    found = []
    for first, (share, least) in SCHEDULE.items():
        if 3 * first <= images and first >= (fewest or 0):
            found.append(Heat(first, min(cells, max(least, round(share * cells)))))
    return found


def raced(first: Rung, rounds: Sequence[Heat], controls: Mapping[str, list[Attempt]]) -> list[Rung]:
    """The rung's attacks on a few images, and then the lowest on ever more. `controls` join on all images."""
    rungs = [first]
    for heat in rounds:
        rungs[-1] = rungs[-1].model_copy(update={"images": heat.images})
        rungs.append(Rung(kind="finalists", defenses=first.defenses, kept=heat.kept))
    last = rungs[-1]
    attempts = {name: [*last.attempts.get(name, ()), *controls.get(name, ())] for name in first.defenses}
    rungs[-1] = last.model_copy(update={"attempts": attempts})
    return rungs
