"""A loss from a user's file: `(model, images, labels, **options) -> scalar`."""

import inspect
from typing import Any

from torch import Tensor, nn

from pubdef_core.defenses.method import TrainingState
from pubdef_core.defenses.pubdef import OnStoredAttacks
from pubdef_core.errors import PubDefError
from pubdef_core.models.hubs.code import own_function
from pubdef_core.study import defenses as recipes
from pubdef_core.study.requests import TrainingRun


class Custom(OnStoredAttacks):
    """The function also gets `attacked`, `epsilon` and `progress` if it names them."""

    def __init__(self, model: nn.Module, course: TrainingRun) -> None:
        super().__init__(model, course)
        assert isinstance(course.recipe, recipes.Custom)
        self.recipe, self.function = course.recipe, own_function(course.recipe.loss)
        self.wanted = inspect.signature(self.function).parameters
        if ("attacked" in self.wanted) != bool(course.streams):
            raise PubDefError(
                f"{self.recipe.loss} needs an argument 'attacked' with 'against', and none without it."
            )

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        labels = targets[:, 0] if self.recipe.cutmix else targets[:, 0].argmax(1)
        offered: dict[str, Any] = {
            "attacked": x[:, -1],
            "epsilon": self.course.epsilon,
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
