"""How a model is served, combines its members and refuses. It imports no torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pubdef_core.settings import Count, Section, Size

AnswerKind = Literal["logits", "probabilities", "labels"]


class Serving(Section):
    """What happens to an image on its way to a deployed model, in this order."""

    resize: Size | None = None
    """To this size, and after the compression back to the data's."""
    jpeg: Annotated[Count, Field(le=100)] | None = None
    """The quality."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.resize and not self.jpeg:
            raise ValueError("give 'jpeg', 'resize' or both")
        return self


class Policy(Section):
    """How a model made of several answers one query."""

    rule: Literal["mean", "mean-logits", "vote", "random"]
    """`mean` averages probabilities. A tied `vote` goes to the earliest member among the tied."""
    draw: int | None = None
    """Members drawn for each query, with replacement. None means one for `random`, and otherwise all."""
    weight_noise: float = 0.0
    """Deviation of Gaussian noise on each drawn member's weights, fresh from the originals each time."""

    @property
    def drawn(self) -> int | None:
        if self.rule == "random":
            return 1
        return self.draw

    @property
    def is_random(self) -> bool:
        return self.drawn is not None or self.weight_noise > 0


class Abstention(Section):
    """When a model refuses to answer."""

    answer: str | None = None
    below: float | None = None
    output: int | None = None
    """The output, or the label, that stands for the `answer`."""
    outputs: int | None = None
    """How many outputs its network has."""

    @property
    def words(self) -> str:
        ways = []
        if self.answer is not None:
            ways.append(f"by answering '{self.answer}'")
        if self.below:
            ways.append(f"below a confidence of {self.below:g}")
        return " and ".join(ways)
