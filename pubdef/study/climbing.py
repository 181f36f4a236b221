"""Which attacks a model meets next, given how it fared under the earlier ones."""

from collections.abc import Sequence

from pydantic import Field

from pubdef.study.ladder import LEADERS, Attempt, Ladder, Rung
from pubdef_core.attacks.methods import ESCALATED
from pubdef_core.provenance import digest
from pubdef_core.settings import Section

PROGRESS = "progress.json"
MEMBERS = 4
"""The most sources of one kind in an ensemble. With more, a short run would ask each too seldom."""
LEAD = 5.0
"""Points by which an attack must lead the others to be taken up out of turn."""
NEAR = 3.0
"""Points behind the lowest at which a second attack is still made longer."""
GAIN = 1.0
"""Points that a longer run must take off its attack's figure, for the next one to follow."""


class Outcome(Section):
    """How one model fared under one attack."""

    attempt: Attempt
    rung: int
    accuracy: float
    """The percentage of the images that it does not answer wrongly."""
    kept: float | None = None
    """Of a model that abstains: those of them that it gets right with no attack."""
    balanced: float = 100.0
    """Its `figure` where each class counts alike."""
    threat: str = "transfer"
    beaten: bool = False
    """Whether a paired test puts it clearly above the lowest of its rung."""

    @property
    def figure(self) -> float:
        """What the gate holds."""
        return self.accuracy if self.kept is None else self.kept


class Progress(Section):
    """Where the search stands after a rung."""

    ladder: str = ""
    """A hash of the ladder that it belongs to."""
    rung: int | None = 0
    """The next one, from 1. None once the search has ended."""
    attempts: dict[str, list[Attempt]] = Field(default_factory=dict)
    """What each defense meets there."""
    climbed: dict[str, list[int]] = Field(default_factory=dict)
    outcomes: dict[str, list[Outcome]] = Field(default_factory=dict)


def ranked(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The lowest first. Fewer images give a rougher figure, so those that a race let go further lead."""
    return sorted(outcomes, key=lambda o: (-(o.attempt.images or float("inf")), o.accuracy))


def _attackers(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """The outcomes of the attacker with public models, and of the one who also has a twin, if there is one.

    An attacker who has broken the model has nothing left to do, and is left out.
    """
    public = [outcome for outcome in outcomes if outcome.threat == "transfer"]
    twin = [outcome for outcome in outcomes if outcome.threat == "twin"]
    if is_broken(ladder, public):
        return []
    if not twin or is_broken(ladder, twin):
        return [public]
    return [public, twin]


def is_broken(ladder: Ladder, outcomes: Sequence[Outcome]) -> bool:
    return any(o.attempt.images is None and o.figure <= ladder.floor for o in outcomes)


def _for_the_gate(outcomes: Sequence[Outcome], chosen: Sequence[Outcome]) -> list[Outcome]:
    """The gate also holds the class-balanced figure and the share that is kept, so their leaders go on."""
    if not chosen:
        return []
    found = []
    leader = min(outcomes, key=lambda outcome: outcome.balanced)
    if leader.balanced + LEAD <= min(outcome.balanced for outcome in chosen):
        found.append(leader)
    leader = min(outcomes, key=lambda outcome: outcome.figure)
    if leader.kept is not None and leader.kept < min(outcome.figure for outcome in chosen):
        found.append(leader)
    return found


def _finalists(rung: Rung, number: int, outcomes: Sequence[Outcome]) -> list[Attempt]:
    below = [outcome for outcome in outcomes if outcome.rung == number - 1]
    found = []
    for threat, kept in (("transfer", rung.kept), ("twin", LEADERS)):
        own = ranked([outcome for outcome in below if outcome.threat == threat])
        lowest = [outcome for outcome in own[:kept] if not outcome.beaten]
        found += [outcome.attempt for outcome in (*lowest, *_for_the_gate(own, lowest))]
    return found


def _leading_attacks(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[str]:
    """A model may have a blind spot, such as for decoys, that the usual attack of ensembles would miss."""
    leader, *others = ranked(outcomes)
    name = leader.attempt.attack
    rivals = [other.accuracy for other in others if other.attempt.attack != name]
    lead = LEAD if leader.kept is None else 0  # The usual attack does not aim for confidence.
    stands_out = leader.accuracy + lead <= min(rivals, default=0)
    return [ESCALATED, name] if stands_out and name in ladder.on_logits else [ESCALATED]


def _teams(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[list[str]]:
    """The robust sources alone, with the best normal one, and with all of those. Then the normal ones."""
    singles = (o.attempt.sources[0] for o in ranked(outcomes) if len(o.attempt.sources) == 1)
    names = list(dict.fromkeys(singles))
    robust = [name for name in names if name in ladder.robust][:MEMBERS]
    normal = [name for name in names if name in ladder.normal][:MEMBERS]
    return [robust, robust + normal[:1], robust + normal, normal]


def _ensembles(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[Attempt]:
    attackers = _attackers(ladder, outcomes)
    if not attackers or not attackers[0]:
        return []
    public, *with_twin = attackers
    teams = _teams(ladder, public)
    for own in with_twin:
        twin = own[0].attempt.sources[0]
        teams += [[twin, *team] for team in teams]
    return [
        Attempt(sources=tuple(sorted(team)), attack=attack)
        for attack in _leading_attacks(ladder, public)
        for team in teams
        if len(team) > 1
    ]


def _gain(outcome: Outcome, outcomes: Sequence[Outcome]) -> float:
    """The points that its last lengthening took off."""
    shorter = outcome.attempt.model_copy(update={"level": outcome.attempt.level - 1})
    return next(other.accuracy for other in outcomes if other.attempt == shorter) - outcome.accuracy


def _longer(ladder: Ladder, rung: Rung, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """The leaders go on while their figure still falls."""
    found = []
    for own in _attackers(ladder, outcomes):
        whole = ranked([o for o in own if o.attempt.images is None and o.attempt.attack in ladder.with_steps])
        latest = [outcome for outcome in whole if outcome.attempt.level == rung.level - 1]
        leaders = latest[:LEADERS]
        for outsider in _for_the_gate(latest, leaders):
            found.append(outsider.attempt.model_copy(update={"level": rung.level}))
        for leader in leaders:
            is_near = rung.level == 1 or leader.accuracy <= whole[0].accuracy + NEAR
            is_falling = rung.level == 1 or _gain(leader, own) >= GAIN
            if is_near and is_falling:
                found.append(leader.attempt.model_copy(update={"level": rung.level}))
    return found


def attempts_on(ladder: Ladder, number: int, defense: str, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """What a defense meets on rung `number`. It depends on no other defense."""
    rung = ladder.rungs[number - 1]
    if defense not in rung.defenses or not _attackers(ladder, outcomes):
        return []
    chosen = list(rung.attempts.get(defense, ()))
    if rung.kind == "finalists":
        chosen += _finalists(rung, number, outcomes)
    elif rung.kind == "ensembles":
        chosen += _ensembles(ladder, outcomes)
    elif rung.kind == "longer":
        chosen += _longer(ladder, rung, outcomes)
    met = {outcome.attempt for outcome in outcomes}
    wanted = (attempt.model_copy(update={"images": rung.images}) for attempt in chosen)
    return [attempt for attempt in dict.fromkeys(wanted) if attempt not in met]


def advance(ladder: Ladder, progress: Progress, scored: dict[str, list[Outcome]]) -> Progress:
    """Add the outcomes of the rung that was next, and find the next one on which there is anything to do."""
    assert progress.rung is not None
    climbed = dict(progress.climbed)
    outcomes = dict(progress.outcomes)
    for name, new in scored.items():
        climbed[name] = [*climbed.get(name, ()), progress.rung]
        outcomes[name] = [*outcomes.get(name, ()), *new]
    ended = Progress(ladder=digest(ladder.settings()), rung=None, climbed=climbed, outcomes=outcomes)

    for number in range(progress.rung + 1, len(ladder.rungs) + 1):
        names = ladder.rungs[number - 1].defenses
        attempts = {name: attempts_on(ladder, number, name, outcomes.get(name, [])) for name in names}
        attempts = {name: own for name, own in attempts.items() if own}
        if attempts:
            return ended.model_copy(update={"rung": number, "attempts": attempts})
    return ended
