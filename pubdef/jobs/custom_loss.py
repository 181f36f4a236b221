"""A loss from a user's file: `(model, images, labels, **options) -> scalar`."""

import inspect
from typing import Any

from torch import Tensor, nn

from pubdef.study import defenses as recipes
from pubdef.user_code import own_function
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.method import TrainingState
from pubdef_core.defenses.pubdef import OnStoredAttacks
from pubdef_core.errors import PubDefError


class Custom(OnStoredAttacks):
    """Trains with the user's function, which also gets `attacked`, `epsilon` and `progress` if it asks."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, recipes.Custom)
        self.recipe = config.recipe
        self.function = own_function(config.recipe.loss)
        self.wanted = inspect.signature(self.function).parameters
        if ("attacked" in self.wanted) != bool(config.stored_attacks):
            raise PubDefError(
                f"{self.recipe.loss} needs an argument 'attacked' if the defense has 'against', "
                "and must not have one otherwise."
            )

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        labels = targets[:, 0]
        if not (self.recipe.cutmix or self.recipe.label_smoothing):  # Only these make soft labels.
            labels = labels.argmax(1)
        offered: dict[str, Any] = {
            "attacked": x[:, -1],
            "epsilon": self.config.threat.epsilon,
            "progress": state.progress,
        }
        given = {name: value for name, value in offered.items() if name in self.wanted}
        loss = self.function(self.model, x[:, 0], labels, **given | (self.recipe.options or {}))
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise PubDefError(
                f"{self.recipe.loss} must return one number that has a gradient, such as a mean loss. "
                f"It returned {found}."
            )
        return loss.reshape(()).float()
