"""The attacker's best response on validation images, and the training that answers it.

One mechanism serves the swap of a source (§5.2) and a round of the complex game (§4.2).
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pubdef.inputs.models.card import read_card
from pubdef.study.defenses import PubDef, Recipe
from pubdef.study.requests import TrainingRequest
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.files import write_json
from workflow_scripts.generate_attack import generate_attack

RESPONSE = "response.json"


def find_swap(predictions: Predictions, threshold: float) -> tuple[str, str, float] | None:
    """(old, new, points): the unused source that does most more harm than its group's trained-on ones."""
    harm: dict[tuple[str, str], float] = {}
    for number in predictions.transfer_cells():
        key = (predictions.cells[number].group, predictions.cells[number].source)
        harm[key] = min(harm.get(key, 100.0), predictions.accuracy(number))
    used = {source for source, _ in predictions.against}
    swaps = [
        (old, new, harm[group, old] - harm[group, new])
        for group, old in harm
        for other_group, new in harm
        if group == other_group and old in used and new not in used
    ]
    return max((swap for swap in swaps if swap[2] > threshold), key=lambda swap: swap[2], default=None)


class Responder:
    """Makes the training stores that a response calls for, inside its own folder."""

    def __init__(
        self,
        folder: Path,
        home: Path,
        config: TrainingRequest,
        scores: Predictions,
        models: Mapping[str, Path],
        attacks: Mapping[str, AttackSpec],
        template: Request,
    ) -> None:
        self.folder, self.home, self.config = folder, home, config
        self.models, self.attacks, self.template = models, attacks, template
        self.checks = {(cell.source, cell.attack): Path(cell.store) for cell in scores.cells}

    def _store(self, source: str, name: str) -> Path:
        attack, relative = self.attacks[name], Path(source) / f"{name}.zarr"
        parts = [self.folder / self._store(source, part) for part in attack.of]
        request = self.template.model_copy(update={"source": source, "attack": attack})
        generate_attack(
            self.folder / relative,
            request=request,
            model=self.models[source],
            images=self.config.images,
            parts=parts,
        )
        return relative

    def stream(self, source: str, attack: str, weight: float) -> StoredAttack:
        store = self.home / self._store(source, attack)
        return StoredAttack(
            source=source, attack=attack, weight=weight, store=store, check=self.checks[source, attack]
        )

    def swapped(self, old: str, new: str) -> list[StoredAttack]:
        return [
            self.stream(new, s.attack, s.weight) if s.source == old else s for s in self.config.stored_attacks
        ]

    def extended(self, cell: Scored, share: float) -> list[StoredAttack]:
        """The response takes `share` of the mix, on top of any that it has already."""
        stored_attacks = list(self.config.stored_attacks)
        weight = share / (1 - share) * sum(stream.weight for stream in stored_attacks)
        for number, stream in enumerate(stored_attacks):
            if (stream.source, stream.attack) == (cell.source, cell.attack):
                stored_attacks[number] = stream.model_copy(update={"weight": stream.weight + weight})
                return stored_attacks
        return [*stored_attacks, self.stream(cell.source, cell.attack, weight)]


def respond(
    folder: Path,
    *,
    model: Path,
    predictions: Path,
    swap: bool,
    recipe: Recipe,
    models: Mapping[str, Path],
    attacks: Mapping[str, AttackSpec],
    template: Request,
    first: bool,
) -> None:
    """Write the training config that answers the worst attack on `model`, or none if none is called for.

    In the `first` round, `model` is the one that was trained in full, with whatever values tuning chose.
    """
    assert isinstance(recipe, PubDef)
    scores, config = Predictions(predictions), TrainingRequest(**read_card(model)["provenance"]["course"])
    responder = Responder(folder, folder.with_suffix(""), config, scores, models, attacks, template)
    reason = f"No source does over {recipe.swap_threshold:g} points more harm than its group's."
    reason = reason if swap else "No attack that was scored is a transfer attack."
    changes: dict[str, Any] = {}
    if swap and (found := find_swap(scores, recipe.swap_threshold)):
        reason = f"{found[1]} does {found[2]:.1f} points more harm than {found[0]}, and takes its place."
        changes = {"stored_attacks": responder.swapped(found[0], found[1])}
    elif not swap and (worst := scores.worst_cell()):
        cell = scores.cells[worst]
        reason = f"{cell.attack} from {cell.source} left {scores.accuracy(worst):.1f}%, and joins the mix."
        # Training goes on from the last weights, so it is short and gentle.
        last = config.recipe
        gentle = {"epochs": recipe.round_epochs or max(1, last.epochs // 4), "learning_rate": last.rate / 5}
        changes = {
            "stored_attacks": responder.extended(cell, recipe.response_share),
            "init": [model],
            "name": f"{config.name}+",
            "recipe": last.updated(gentle) if first else last,
        }
    following = config.model_copy(update=changes).settings() if changes else None
    write_json(folder / RESPONSE, {"reason": reason, "course": following})
