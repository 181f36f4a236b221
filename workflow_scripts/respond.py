"""The attacker's best response on validation images, and the training that answers it.

One mechanism serves the swap of a source (§5.2) and a round of the complex game (§4.2).
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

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


class Swap(NamedTuple):
    old: str
    new: str
    points: float
    """How much lower the accuracy is under the new source."""


class Response(NamedTuple):
    reason: str
    config: TrainingRequest | None = None
    """The training that answers it, if any is called for."""

    def write(self, folder: Path) -> None:
        settings = None
        if self.config:
            settings = self.config.settings()
        write_json(folder / RESPONSE, {"reason": self.reason, "course": settings})


def find_swap(predictions: Predictions, threshold: float) -> Swap | None:
    """Find the unused source that most outdoes a trained-on source of its group, by over `threshold`."""
    lowest: dict[tuple[str, str], float] = {}
    for number in predictions.transfer_cells():
        cell = predictions.cells[number]
        key = (cell.group, cell.source)
        lowest[key] = min(lowest.get(key, 100.0), predictions.accuracy(number))
    used = {source for source, _ in predictions.against}
    swaps = [
        Swap(old, new, lowest[group, old] - lowest[group, new])
        for group, old in lowest
        for other_group, new in lowest
        if group == other_group and old in used and new not in used
    ]
    clear = [swap for swap in swaps if swap.points > threshold]
    return max(clear, key=lambda swap: swap.points, default=None)


class Responder:
    """Chooses the attacker's response, and makes the training stores that it calls for inside `folder`."""

    def __init__(
        self,
        folder: Path,
        config: TrainingRequest,
        scores: Predictions,
        models: Mapping[str, Path],
        attacks: Mapping[str, AttackSpec],
        template: Request,
    ) -> None:
        self.folder = folder
        self.config = config
        self.scores = scores
        self.models = models
        self.attacks = attacks
        self.template = template
        self.checks = {(cell.source, cell.attack): Path(cell.store) for cell in scores.cells}

    def swap(self, threshold: float) -> Response:
        """Put a more harmful source in the place of one that the model was trained against."""
        swap = find_swap(self.scores, threshold)
        if not swap:
            return Response(f"No source does over {threshold:g} points more harm than its group's.")
        mix = []
        for stored in self.config.stored_attacks:
            if stored.source == swap.old:
                stored = self._stored_attack(swap.new, stored.attack, stored.weight)
            mix.append(stored)
        reason = f"{swap.new} does {swap.points:.1f} points more harm than {swap.old}, and takes its place."
        return Response(reason, self.config.model_copy(update={"stored_attacks": mix}))

    def extend(self, model: Path, recipe: PubDef, *, first: bool) -> Response:
        """Add the worst attack to the mix, and train on from `model`."""
        worst = self.scores.worst_cell()
        if not worst:
            return Response("No attack that was scored is a transfer attack.")
        cell = self.scores.cells[worst]
        training = self.config.recipe
        if first:  # Training goes on from the last weights, so from now on it is short and gentle.
            epochs = recipe.round_epochs or max(1, training.epochs // 4)
            training = training.updated({"epochs": epochs, "learning_rate": training.rate / 5})
        changes = {
            "stored_attacks": self._mix_with(cell, recipe.response_share),
            "init": [model],
            "name": f"{self.config.name}+",
            "recipe": training,
        }
        accuracy = self.scores.accuracy(worst)
        reason = f"{cell.attack} from {cell.source} left {accuracy:.1f}%, and joins the mix."
        return Response(reason, self.config.model_copy(update=changes))

    def _mix_with(self, cell: Scored, share: float) -> list[StoredAttack]:
        """Return the mix in which the cell's attack takes `share`, on top of any that it has already."""
        mix = list(self.config.stored_attacks)
        weight = share / (1 - share) * sum(stored.weight for stored in mix)
        for number, stored in enumerate(mix):
            if (stored.source, stored.attack) == (cell.source, cell.attack):
                mix[number] = stored.model_copy(update={"weight": stored.weight + weight})
                return mix
        return [*mix, self._stored_attack(cell.source, cell.attack, weight)]

    def _stored_attack(self, source: str, attack: str, weight: float) -> StoredAttack:
        finished = self.folder.with_suffix("")  # The folder loses its `.partial` once the job is done.
        store = finished / self._make_store(source, attack)
        check = self.checks[source, attack]
        return StoredAttack(source=source, attack=attack, weight=weight, store=store, check=check)

    def _make_store(self, source: str, name: str) -> Path:
        """Attack the training images. Return the store's path within the folder."""
        attack = self.attacks[name]
        relative = Path(source) / f"{name}.zarr"
        parts = [self.folder / self._make_store(source, part) for part in attack.of]
        request = self.template.model_copy(update={"source": source, "attack": attack})
        generate_attack(
            self.folder / relative,
            request=request,
            model=self.models[source],
            images=self.config.images,
            parts=parts,
        )
        return relative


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
    config = TrainingRequest(**read_card(model)["provenance"]["course"])
    responder = Responder(folder, config, Predictions(predictions), models, attacks, template)
    if swap:
        responder.swap(recipe.swap_threshold).write(folder)
    else:
        responder.extend(model, recipe, first=first).write(folder)
