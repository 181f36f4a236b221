"""The experiments of Zhou et al., "Breaking Transferability of Adversarial Samples with Randomness".

A pool's stored predictions hold every member's answer, so one scoring job serves all its sizes and rules.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pubdef.plan import attacks, models
from pubdef.plan.papers.result import Result, Unavailable, result
from pubdef.plan.plan import Plan
from pubdef.plan.scores import define_scores
from pubdef.study.leaks import Leaks
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.models.settings import Policy
from pubdef_core.provenance import derive_seed
from pubdef_core.validation import KeyProblem

AIMS = ("targeted", "untargeted")
NORMS = {"l2": "confidences", "linf": "epsilons"}
"""Each norm, and the key that lists its tables' columns."""
TARGETS = (
    *(f"zhou_{norm}_{aim}" for norm in NORMS for aim in AIMS),
    *("zhou_noise", "zhou_spread", "zhou_ensembles"),
)
REPEATS = 10


class Experiments:
    """Defines the jobs of each experiment. In repeat r the attacker holds member r of the pool."""

    def __init__(self, plan: Plan, leaks: Leaks) -> None:
        self.plan = plan
        self.leaks = leaks
        self.members = self._pool(leaks.pool, "leaks.pool")
        self.retrained: list[Path] = []
        if leaks.retrained:
            self.retrained = self._pool(leaks.retrained, "leaks.retrained")
        self.sizes = leaks.sizes or [len(self.members)]
        for key, size in (("sizes", self.sizes[-1]), ("ensemble_size", leaks.ensemble_size or 0)):
            if size > len(self.members):
                raise KeyProblem(f"leaks.{key}", f"'{leaks.pool}' has only {len(self.members)} members.")

        smallest = self.sizes[0]
        if self.retrained:
            smallest = min(smallest, len(self.retrained))
        self.repeats = leaks.repeats or min(REPEATS, smallest)
        if self.repeats > smallest:
            problem = f"each repeat leaks another member, and the smallest pool has {smallest}."
            raise KeyProblem("leaks.repeats", problem)
        columns = len(leaks.confidences) + len(leaks.epsilons or ()) + len(leaks.noise_levels)
        plan.job_count.add("leaks", 3 * len(AIMS) * self.repeats * columns)

    def _pool(self, name: str, key: str) -> list[Path]:
        members = models.pool_members(self.plan, name, key)
        if len(members) < 2:
            raise KeyProblem(key, f"'{name}' is one model. Name a defense with 'method: pool' and 2 or more.")
        return members

    def columns(self, norm: str, aim: str) -> list[AttackSpec]:
        """List a table's attacks, named after their columns."""
        leaks = self.leaks
        shared: dict[str, Any] = {"target": "random" if aim == "targeted" else None}
        if norm == "l2":
            shared |= {"method": "cw", **leaks.cw.model_dump()}
            entries = [{"name": f"confidence-{k:g}", "confidence": k} for k in leaks.confidences]
        else:
            shared |= {"method": "pgd", "steps": leaks.pgd_steps}
            epsilons = [self.plan.study.epsilon] if leaks.epsilons is None else leaks.epsilons
            entries = [{"name": f"epsilon-{epsilon:g}", "epsilon": epsilon} for epsilon in epsilons]
        return [AttackSpec.model_validate(shared | entry) for entry in entries]

    def _assembled(self, name: str, members: Sequence[Path], policy: Policy) -> Path:
        return models.assembled(self.plan, f"parts/leaks/{name}", list(members), policy)

    def _random(self, name: str, members: Sequence[Path], noise: float = 0.0) -> Path:
        """Define a pool in which one random member answers each query."""
        name = f"{name}-{len(members)}"
        if noise:
            name += f"-noise-{noise:g}"
        return self._assembled(name, members, Policy(rule="random", weight_noise=noise))

    def _attack(self, table: str, held: str, model: Path, columns: list[AttackSpec]) -> list[Cell]:
        """Define a table's attacks from the `model` that the attacker holds, which is named `held`."""
        cells = []
        for attack in columns:
            request = attacks.request_for(self.plan, "test", held, attack, limit=self.leaks.images)
            output = f"attacks/leaked/{held}/{table}-{attack.name}.zarr"
            store = attacks.define_store(self.plan, output, request, model, "test")
            bounded = attack.method != "cw"
            cells.append(Cell(source=held, attack=attack.name, store=store, public=False, bounded=bounded))
        return cells

    def _each_leaked(
        self, table: str, word: str, held: Sequence[Path], columns: list[AttackSpec]
    ) -> list[list[Cell]]:
        """Define those attacks for each repeat. Return the cells by repeat and by column."""
        return [self._attack(table, f"{word}-{r}", held[r], columns) for r in range(self.repeats)]

    def _score(self, table: str, model: Path, cells: Sequence[list[Cell]], *, whole: bool = False) -> Path:
        output = f"predictions/leaked/{table}/{model.name}.zarr"
        flat = [cell for row in cells for cell in row]
        limit = None if whole else self.leaks.images
        return define_scores(self.plan, output, model, "test", flat, limit)

    def table(self, norm: str, aim: str) -> Result:
        """Define one of Tables 3 to 14."""
        table = f"{norm}-{aim}"
        columns = self.columns(norm, aim)
        noise = self.leaks.weight_noise
        members = self.members[: self.sizes[-1]]
        leaked = self._each_leaked(table, "member", members, columns)
        policy = Policy(rule="vote", draw=len(members), weight_noise=noise)
        noisy = [self._assembled(f"noisy-member-{r}", [members[r]], policy) for r in range(self.repeats)]
        pool = self._random("pool", members)
        scores: dict[str, Any] = {"pool": self._score(table, pool, leaked)}

        against_noise = leaked
        if norm == "linf":  # PGD can also follow the expectation over the randomness (§4.3).
            expected = self._each_leaked(table, "noisy-member", noisy, columns)
            against_noise = [plain + aware for plain, aware in zip(leaked, expected, strict=True)]
            exposed = self._random("pool", members[: self.sizes[0]])
            cells = self._attack(table, "pool", exposed, columns)
            scores["exposed"] = self._score(f"{table}-exposed", exposed, [cells])
        scores["noisy"] = [
            self._score(table, model, [cells]) for model, cells in zip(noisy, against_noise, strict=True)
        ]
        scores["noisy_pool"] = self._score(table, self._random("pool", members, noise), against_noise)
        if self.retrained:
            theirs = self._each_leaked(table, "retrained", self.retrained, columns)
            scores["retrained"] = self._score(table, self._random("retrained", self.retrained), theirs)
        return result(
            "zhou:leaked_member",
            norm=norm,
            aim=aim,
            sizes=self.sizes,
            paper=self.plan.study.paper,
            scores=scores,
        )

    def noise(self) -> Result:
        """Define Table 2: the clean accuracy under weight noise, on all the test images."""
        members = self.members[: self.repeats]
        scores = {
            f"{level:g}": self._score("clean", self._random("pool", members, level), [], whole=True)
            for level in (0.0, *self.leaks.all_noise_levels)
        }
        return result(
            "zhou:weight_noise",
            scores=scores,
            usual=f"{self.leaks.weight_noise:g}",
            paper=self.plan.study.paper,
        )

    def _sub_ensemble(self, repeat: int, size: int) -> Path:
        # Only `random()` is promised to give the same numbers in every release of Python.
        rng = random.Random(derive_seed(self.plan.study.seed, "sub-ensemble", repeat))
        shuffled = sorted(range(len(self.members)), key=lambda _: rng.random())
        members = [self.members[number] for number in sorted(shuffled[:size])]
        return self._assembled(f"ensemble-{repeat}", members, Policy(rule="vote"))

    def ensembles(self, size: int) -> Result:
        """Define Figures 14 to 17, in which the attacker holds a sub-ensemble of `size` members."""
        held = [self._sub_ensemble(r, size) for r in range(self.repeats)]
        drawn = {
            f"{level:g}": self._assembled(
                f"random-ensemble-noise-{level:g}",
                self.members,
                Policy(rule="vote", draw=size, weight_noise=level),
            )
            for level in (0.0, *self.leaks.all_noise_levels)
        }
        scores = {}
        for aim in AIMS:
            table = f"l2-{aim}"
            cells = self._each_leaked(table, "ensemble", held, self.columns("l2", aim))
            scores[aim] = {
                "single": Path(f"predictions/leaked/{table}/pool-{self.sizes[-1]}.zarr"),
                "held": [self._score(table, model, [row]) for model, row in zip(held, cells, strict=True)],
                "drawn": {level: self._score(table, model, cells) for level, model in drawn.items()},
            }
        return result("zhou:sub_ensembles", scores=scores)


def zhou_results(plan: Plan) -> dict[str, Result | Unavailable]:
    """Define each target's jobs, or give the reason why the study cannot make it."""
    leaks = plan.study.leaks
    if leaks is None:
        reason = "the study has no 'leaks' section to name a pool. The ready study mnist-pool has one."
        return dict.fromkeys(TARGETS, Unavailable(reason))
    experiments = Experiments(plan, leaks)
    found: dict[str, Result | Unavailable] = {}
    for norm, key in NORMS.items():
        for aim in AIMS:
            if getattr(leaks, key) == []:
                found[f"zhou_{norm}_{aim}"] = Unavailable(f"'leaks.{key}' is empty.")
            else:
                found[f"zhou_{norm}_{aim}"] = experiments.table(norm, aim)
    found["zhou_noise"] = experiments.noise()
    found["zhou_spread"] = result("zhou_spread:spread", members=experiments.members)
    if leaks.ensemble_size and leaks.confidences:
        found["zhou_ensembles"] = experiments.ensembles(leaks.ensemble_size)
    else:
        found["zhou_ensembles"] = Unavailable("it needs 'leaks.ensemble_size' and 'leaks.confidences'.")
    return found
