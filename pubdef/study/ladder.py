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
"""For the images of each round of a race: the share of the cells that may go on, and their least number.
The first round keeps many, because fifty images cannot order cells that are five points apart."""

LEADERS = 2
"""How many ensembles run on all images, and how many attacks get more steps."""
ENSEMBLE_LENGTH = 2
"""The steps of an ensemble's first run, as a multiple of the study's `steps`."""
FURTHER_LENGTHS = (3, 5, 15)
"""The steps that each longer run adds, likewise."""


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
    """The defenses that climb it."""
    images: int | None = None
    """It runs on the first so many test images, or else on all."""
    attempts: dict[str, list[Attempt]] = Field(default_factory=dict)
    """For each defense, the attempts that run whatever the scores below are."""
    kept: int = 0
    """On a rung of `finalists`: the most attempts that go on from the rung below."""
    level: int = 0
    """On a `longer` rung: which of the longer runs it is, from 1."""


class Ladder(Section):
    rungs: list[Rung]
    floor: float = FLOOR
    robust: list[str] = Field(default_factory=list)
    """The single sources that were trained against attacks."""
    normal: list[str] = Field(default_factory=list)
    """The other single sources."""
    alike: list[list[str]] = Field(default_factory=list)
    """Sources that differ only in their seed. Together they transfer far better than one of them does."""
    on_logits: list[str] = Field(default_factory=list)
    """The attacks that an ensemble can run."""
    with_steps: list[str] = Field(default_factory=list)
    """The attacks that can go on for more steps."""
    staged: bool = Field(False, validation_alias="continues_heats", serialization_alias="continues_heats")
    """The study's `is_staged`. If so, an attack builds on its images from the round before. If not, it
    starts afresh, so that its store is the same as in a whole grid."""


class Round(NamedTuple):
    """One round of a race."""

    images: int
    kept: int
    """The most cells that go on to the next."""


def race_rounds(images: int, cells: int, fewest: int | None = None) -> list[Round]:
    """List the rounds of a race of so many cells over so many test images.

    A round runs only if it takes at most a third of the images. It also needs `fewest` of them, or it would
    drop an attack on a class that it has not seen.
    """
    found = []
    for first, (share, least) in SCHEDULE.items():
        if 3 * first <= images and first >= (fewest or 0):
            kept = max(least, round(share * cells))
            found.append(Round(first, min(cells, kept)))
    return found


def raced(first: Rung, rounds: Sequence[Round], controls: Mapping[str, list[Attempt]]) -> list[Rung]:
    """Turn a rung into a race: its attacks on a few images, and then the strongest on ever more.

    Each defense's `controls` are not raced, and join on the last rung, which has all images.
    """
    rungs = []
    rung = first
    for each in rounds:
        rungs.append(rung.model_copy(update={"images": each.images}))
        rung = Rung(kind="finalists", defenses=first.defenses, kept=each.kept)
    attempts = {name: [*rung.attempts.get(name, ()), *controls.get(name, ())] for name in first.defenses}
    return [*rungs, rung.model_copy(update={"attempts": attempts})]
