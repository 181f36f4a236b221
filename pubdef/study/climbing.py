"""Which attacks a model meets next, given how it fared under the earlier ones."""

import math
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
    """For a model that abstains: the same, but counting only images that it gets right with no attack."""
    balanced: float = 100.0
    """The `figure`, with every class weighted alike."""
    threat: str = "transfer"
    beaten: bool = False
    """Whether a paired test puts it clearly above the lowest of its rung."""

    @property
    def figure(self) -> float:
        """The accuracy that the gate looks at."""
        return self.accuracy if self.kept is None else self.kept


class Progress(Section):
    """Where the search stands after a rung."""

    ladder: str = ""
    """A hash of the ladder that it belongs to."""
    rung: int | None = 0
    """The number of the next rung, from 1. It is 0 before the start, and None after the end."""
    attempts: dict[str, list[Attempt]] = Field(default_factory=dict)
    """What each defense meets there."""
    climbed: dict[str, list[int]] = Field(default_factory=dict)
    """The rungs on which each defense has been scored."""
    outcomes: dict[str, list[Outcome]] = Field(default_factory=dict)
    """Each defense's outcomes so far."""


def ranked(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Put the strongest attack first: by the most images, which give a surer figure, then by accuracy."""
    return sorted(outcomes, key=lambda outcome: (-(outcome.attempt.images or math.inf), outcome.accuracy))


def _attackers(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Split the outcomes by attacker: the one with public models, and any who also has a twin.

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
    """Whether an attack on all images has brought the model down to the floor."""
    return any(outcome.attempt.images is None and outcome.figure <= ladder.floor for outcome in outcomes)


def _for_the_gate(outcomes: Sequence[Outcome], chosen: Sequence[Outcome]) -> list[Outcome]:
    """List the attacks that go on beside the `chosen` ones, because they lead another figure of the gate.

    Those figures are the class-balanced accuracy, and the share that an abstaining model keeps.
    """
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
    """Choose the attacks of the rung below that go on to more images."""
    below = [outcome for outcome in outcomes if outcome.rung == number - 1]
    found = []
    for threat, kept in (("transfer", rung.kept), ("twin", LEADERS)):
        own = ranked([outcome for outcome in below if outcome.threat == threat])
        lowest = [outcome for outcome in own[:kept] if not outcome.beaten]
        found += [outcome.attempt for outcome in (*lowest, *_for_the_gate(own, lowest))]
    return found


def _of_seeds(ladder: Ladder, number: int, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """An ensemble of one recipe's seeds always goes on. A few images cannot tell it from a diluted one."""
    below = [outcome.attempt for outcome in outcomes if outcome.rung == number - 1]
    ensembles = [attempt for attempt in below if len(attempt.sources) > 1]
    return [attempt for attempt in ensembles if any(set(attempt.sources) <= set(own) for own in ladder.alike)]


def _leading_attacks(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[str]:
    """Name the attacks that ensembles run: the usual one, and any that clearly leads all the others.

    A model may have a blind spot, such as for decoys, that the usual attack would miss.
    """
    leader, *others = ranked(outcomes)
    name = leader.attempt.attack
    rivals = [other.accuracy for other in others if other.attempt.attack != name]
    lead = LEAD
    if leader.kept is not None:  # The model abstains, and the usual attack does not aim for confidence.
        lead = 0
    stands_out = leader.accuracy + lead <= min(rivals, default=0)
    if stands_out and name in ladder.on_logits:
        return [ESCALATED, name]
    return [ESCALATED]


def _member_lists(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[list[str]]:
    """List the ensembles to try.

    They are each recipe's seeds, the robust sources, those with the best normal one, both kinds, and the
    normal ones.
    """
    attempts = [outcome.attempt for outcome in ranked(outcomes)]
    names = dict.fromkeys(attempt.sources[0] for attempt in attempts if len(attempt.sources) == 1)
    robust = [name for name in names if name in ladder.robust][:MEMBERS]
    normal = [name for name in names if name in ladder.normal][:MEMBERS]
    alike = [[name for name in seeds if name in names][:MEMBERS] for seeds in ladder.alike]
    return [*alike, robust, robust + normal[:1], robust + normal, normal]


def _ensembles(ladder: Ladder, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """Choose the attacks from ensembles of the strongest sources, with and without a twin."""
    attackers = _attackers(ladder, outcomes)
    if not attackers or not attackers[0]:
        return []
    public, *with_twin = attackers
    ensembles = _member_lists(ladder, public)
    for own in with_twin:
        twin = own[0].attempt.sources[0]
        ensembles += [[twin, *members] for members in ensembles]
    return [
        Attempt(sources=tuple(sorted(members)), attack=attack)
        for attack in _leading_attacks(ladder, public)
        for members in ensembles
        if len(members) > 1
    ]


def _gain(outcome: Outcome, outcomes: Sequence[Outcome]) -> float:
    """Return the points of accuracy that the attack's last lengthening took off."""
    shorter = outcome.attempt.model_copy(update={"level": outcome.attempt.level - 1})
    return next(other.accuracy for other in outcomes if other.attempt == shorter) - outcome.accuracy


def _longer(ladder: Ladder, rung: Rung, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """Choose the attacks that get more steps: the leaders, for as long as their accuracy falls."""
    chosen = []
    for own in _attackers(ladder, outcomes):
        whole = [outcome for outcome in ranked(own) if outcome.attempt.images is None]
        can_go_on = [outcome for outcome in whole if outcome.attempt.attack in ladder.with_steps]
        latest = [outcome for outcome in can_go_on if outcome.attempt.level == rung.level - 1]
        leaders = latest[:LEADERS]
        chosen += _for_the_gate(latest, leaders)
        for leader in leaders:
            is_near = leader.accuracy <= can_go_on[0].accuracy + NEAR
            if rung.level == 1 or (is_near and _gain(leader, own) >= GAIN):
                chosen.append(leader)
    return [outcome.attempt.model_copy(update={"level": rung.level}) for outcome in chosen]


def attempts_on(ladder: Ladder, number: int, defense: str, outcomes: Sequence[Outcome]) -> list[Attempt]:
    """Choose what a defense meets on rung `number`. No other defense has a say in it."""
    rung = ladder.rungs[number - 1]
    if defense not in rung.defenses or not _attackers(ladder, outcomes):
        return []
    chosen = list(rung.attempts.get(defense, ()))
    if rung.kind == "finalists":
        chosen += _finalists(rung, number, outcomes)
        chosen += _of_seeds(ladder, number, outcomes)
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
