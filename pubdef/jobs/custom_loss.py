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
    """The function also gets `attacked`, `epsilon` and `progress` if it names them."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__(model, config)
        assert isinstance(config.recipe, recipes.Custom)
        self.recipe, self.function = config.recipe, own_function(config.recipe.loss)
        self.wanted = inspect.signature(self.function).parameters
        if ("attacked" in self.wanted) != bool(config.stored_attacks):
            raise PubDefError(
                f"{self.recipe.loss} needs an argument 'attacked' with 'against', and none without it."
            )

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        soft = self.recipe.cutmix or self.recipe.label_smoothing
        labels = targets[:, 0] if soft else targets[:, 0].argmax(1)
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
