"""All the jobs of a trained model: its starting models, its tuning candidates, and its swaps and rounds."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pubdef.inputs.data.settings import Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import attacks
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.plan.ready_made import ready_made
from pubdef.plan.scores import define_scores
from pubdef.plan.training import define_training, home_of, opponents, training_cost
from pubdef.study import defenses as recipes
from pubdef.study.defenses import PubDef, Trained
from pubdef.study.function_cost import expected_passes
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.errors import suggest
from pubdef_core.provenance import digest
from pubdef_core.validation import KeyProblem

GUESSED_STORED_ATTACKS = 5
"""How many attacks a round is taken to train on. The true number depends on the attacker's responses."""


class Candidate(NamedTuple):
    label: str
    model: Path
    scores: Path
    """Its predictions on validation images."""


def trained(plan: Plan, output: str, name: str, recipe: Trained, key: str, split: Split = "train") -> Path:
    """Define a trained model and all that it is made from. Its `name` seeds it."""
    if Path(output) in plan.jobs:
        return Path(output)
    home = home_of(output)
    jobs = _ModelJobs(plan, home, name, key, split)
    if not isinstance(recipe, PubDef) or not (recipe.against == "auto" or recipe.rounds):
        return jobs.tuned(output, recipe)
    model = jobs.tuned(f"{home}/start", recipe)
    if not recipe.rounds:
        return jobs.adapted(output, model, recipe, swap=True)
    if recipe.against == "auto":
        model = jobs.adapted(f"{home}/swapped", model, recipe, swap=True)
    return jobs.adapted(output, model, recipe, swap=False)


@dataclass(frozen=True)
class _ModelJobs:
    """Defines the jobs behind one trained model."""

    plan: Plan
    home: str
    """The folder for the models that it is made from."""
    name: str
    key: str
    split: Split

    def tuned(self, output: str, recipe: Trained) -> Path:
        """Define a candidate for each combination of the tuned values, and the choice among them."""
        choices = recipe.choices
        combinations = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
        if len(combinations) == 1:
            return self._one_run(output, self.home, recipe.updated(combinations[0] | {"tune": {}}))
        cells = _validation_cells(self.plan, recipe, self.key, all_sources=False)
        candidates = []
        for values in combinations:
            # It is named by its values, so that adding a value trains only the new candidates.
            path = f"{self.home}/candidate-{digest(values)[:8]}"
            candidate = recipe.updated(values | {"tune": {}})
            start_home = self.home
            if choices.keys() & _start_keys(candidate):
                start_home = f"{path}-parts"
            model = self._same_as_pubdef(candidate) or self._one_run(path, start_home, candidate)
            label = ", ".join(f"{key}: {value}" for key, value in values.items())
            candidates.append(Candidate(label, model, self._scores(path, model, cells)))
        return self.plan.define(output, _choice(candidates, []), [each.model for each in candidates])

    def adapted(self, output: str, model: Path, recipe: PubDef, *, swap: bool) -> Path:
        """Define turns of the attacker's response and more training, and the choice of the best model.

        With `swap` a response replaces a source, and otherwise it joins the mix.
        """
        plan = self.plan
        cells = _validation_cells(plan, recipe, self.key, all_sources=True)
        known = _with_parts(plan, list(dict.fromkeys(cell.attack for cell in cells)), self.key)
        sources = {cell.source: plan.source(cell.source) for cell in cells}
        images = plan.images("train")
        template = attacks.request_for(plan, "train", "", next(iter(known.values())), recipe.copies)
        settings = {
            "swap": swap,
            # Without the counts, so that one more round or swap leaves the earlier ones as they are.
            "recipe": recipe.model_copy(update={"rounds": 0, "swaps": 1}),
            "models": sources,
            "attacks": known,
            "template": template,
        }
        if swap:
            word = "swap"
            turns = recipe.swaps
            epochs = recipe.epochs
        else:
            word = "round"
            turns = recipe.rounds
            epochs = recipe.round_epochs or max(1, recipe.epochs // 4)
        dearest = max(expected_passes(attack) for attack in known.values())
        attack_cost = Cost(passes=plan.sizes["train"] * template.copies * dearest, devices=1)
        retraining_cost = training_cost(plan, recipe.updated({"epochs": epochs}), GUESSED_STORED_ATTACKS)

        scores = self._scores(f"{self.home}/{word}-0", model, cells)
        candidates = [Candidate(f"{word} 0", model, scores)]
        responses = []
        for number in range(1, turns + 1):
            path = f"{self.home}/{word}-{number}"
            inputs = {"model": model, "predictions": scores, "sources": sources, "images": images}
            responding = Job("respond", inputs, settings | {"first": number == 1}, attack_cost)
            response = plan.define(f"{path}-response", responding)
            responses.append(response)

            inputs = {"model": model, "response": response, "images": images}
            model = plan.define(path, Job("retrain", inputs, cost=retraining_cost), [model])
            scores = self._scores(path, model, cells)
            candidates.append(Candidate(f"{word} {number}", model, scores))
        return plan.define(output, _choice(candidates, responses), [model])

    def _scores(self, path: str, model: Path, cells: list[Cell]) -> Path:
        return define_scores(self.plan, f"predictions/validation/{path}.zarr", model, "validation", cells)

    def _one_run(self, output: str, start_home: str, recipe: Trained) -> Path:
        self.plan.images(self.split, self.key)  # Data with no training images is reported first.
        init = self._starting_models(start_home, recipe)
        return define_training(self.plan, output, self.name, recipe, self.key, self.split, init)

    def _starting_models(self, home: str, recipe: Trained) -> list[Path]:
        """Define what `init` names. With no `init`, DVERGE starts from normally trained members."""
        if isinstance(recipe.init, ModelSpec):
            return [ready_made(self.plan, f"{home}/init", recipe.init, f"{self.key}.init")]
        if recipe.init is not None:
            return [self._named_start(recipe.init)]
        if not isinstance(recipe, recipes.Dverge):
            return []
        keys = {
            key: value for key, value in recipe.settings().items() if key in recipes.Training.model_fields
        }
        keys["epochs"] = recipe.pretrain_epochs or recipe.epochs
        normal = recipes.Standard(method="standard", **keys)
        return [
            trained(self.plan, f"{home}/start-{n}", f"{self.name} start {n}", normal, self.key)
            for n in range(recipe.members)
        ]

    def _named_start(self, init: str) -> Path:
        """Look `init` up among the other defenses, and then among the sources."""
        study = self.plan.study
        if init in study.defenses and self.key != f"defenses.{init}":
            return self.plan.defense(init)
        if init not in study.sources:
            hint = suggest(init, [*study.sources, *study.defenses])
            raise KeyProblem(f"{self.key}.init", f"'{init}' is neither a source nor another defense. {hint}")
        return self.plan.source(init)

    def _same_as_pubdef(self, recipe: Trained) -> Path | None:
        """Find the study's PubDef defense that equals this hardened recipe with no decoys, if it has one."""
        if self.key != f"defenses.{self.name}":  # Pool members and ablations keep seeds of their own.
            return None
        if type(recipe) is not recipes.Hardened or recipe.decoy_share:
            return None
        keys = PubDef.model_fields.keys() - {"method", *recipes.SELECTION_KEYS}
        for name, other in self.plan.study.defenses.items():
            if type(other) is not PubDef or other.choices or other.rounds or other.against == "auto":
                continue
            if all(getattr(other, key) == getattr(recipe, key) for key in keys):
                return self.plan.defense(name)
        return None


def _choice(candidates: list[Candidate], responses: list[Path]) -> Job:
    return Job("choose", {"scored": candidates, "notes": responses, "task": TASK}, {"candidates": candidates})


def _start_keys(recipe: Trained) -> set[str]:
    """Return the keys that decide the starting models. Candidates share those unless such a key is tuned."""
    if not isinstance(recipe, recipes.Dverge) or recipe.init is not None:
        return {"init"}
    keys = {"pretrain_epochs", *recipes.Training.model_fields} - {"gpus"}
    if recipe.pretrain_epochs:
        keys.remove("epochs")
    return keys


def _validation_attacks(recipe: Trained) -> list[str]:
    if not isinstance(recipe, PubDef):
        return recipe.validation_attacks or ["mpgd"]
    names = list(recipe.validation_attacks or recipe.DEFAULT_VALIDATION or recipe.attacks)
    if recipe.against == "auto":  # A source that is swapped in needs validation stores for its attacks.
        names += recipe.attacks
        if isinstance(recipe, recipes.Hardened):
            names += recipe.decoy_attacks
    return names


def _validation_sources(plan: Plan, recipe: Trained, key: str, *, all_sources: bool) -> list[str]:
    if recipe.validation_sources:
        for source in recipe.validation_sources:
            plan.study.require("sources", source, f"{key}.validation_sources")
        return recipe.validation_sources
    if all_sources:
        return plan.study.single_sources()
    return [strategy.source for strategy in opponents(plan, recipe, key)]


def _validation_cells(plan: Plan, recipe: Trained, key: str, *, all_sources: bool) -> list[Cell]:
    """Define the cells on which candidates are compared, and among which the attacker responds."""
    study = plan.study
    sources = _validation_sources(plan, recipe, key, all_sources=all_sources)
    key = f"{key}.validation_attacks"
    chosen = [study.attack_named(name, key) for name in dict.fromkeys(_validation_attacks(recipe))]
    cells = []
    for source in dict.fromkeys(sources):
        allowed = [attack for attack in chosen if study.sources[source].allows(attack)]
        if not allowed:  # With no attack at all, the choice would go by clean accuracy.
            running = [attack for attack in study.columns if study.runs(source, attack)]
            allowed = [attack for attack in running if study.contains(attack) and attack.attacks_source][:1]
        cells += [attacks.cell(plan, "validation", source, attack) for attack in allowed]
    if not cells:
        raise KeyProblem(key, "the sources run no attack to compare the candidates under.")
    return cells


def _with_parts(plan: Plan, names: list[str], key: str) -> dict[str, AttackSpec]:
    """Return these attacks and all that they blend, as they run on training images."""
    found = {name: attacks.resolve(plan, plan.study.attack_named(name, key), "train") for name in names}
    for attack in list(found.values()):
        found |= _with_parts(plan, list(attack.of), key)
    return found
