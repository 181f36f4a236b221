"""Whether a model's answer to an image depends on the other images of its batch.

Batch norm with no running statistics does that, and so does a step that scales by the batch's own range.
A server gets one image at a time, so a figure that is measured in batches would be another model's.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core.devices import seeded
from pubdef_core.errors import PubDefError

TOLERANCE = 0.02
"""A change below this share of the gap between two images' answers is ignored. Quantisation makes such."""
ROUNDING = 1e-5
ALONE = (
    "The model's answer to an image depends on the rest of the batch, so it is run on one image at a time, "
    "as a server would. Its accuracy in batches may be far higher. If that is not meant, look for batch "
    "norm that keeps no running statistics or stays in train mode, or for a step that scales by the batch."
)
NO_ANSWER_ALONE = (
    "The model's answer to an image depends on the rest of the batch, and alone every image gets the same "
    "answer, so it cannot be served. Look for a softmax over dimension 0, or for batch norm that keeps no "
    "running statistics or stays in train mode."
)


def _probes(example: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Make `count` faint pictures in the example's range, and as many mostly dark ones of full contrast."""
    low = min(float(example.min()), 0)
    high = max(float(example.max()), 1)
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(2 * count, example.shape[1], 4, 4, generator=generator)
    faint, stark = F.interpolate(coarse, example.shape[2:]).to(example).chunk(2)
    faint = 0.35 + 0.5 * faint
    stark = (stark > 0.7).to(example)
    return low + (high - low) * faint, low + (high - low) * stark


def _distance(first: Tensor, second: Tensor) -> float:
    return float((first - second).norm())


@torch.no_grad()
def depends_on_batch(answer: Callable[[Tensor], Tensor], example: Tensor, count: int = 1) -> bool:
    """Test whether the same images get other answers beside other neighbours.

    `answer` gives a row of floats for each image. Labels seldom change, so they need a larger `count`.
    Batches of one size are compared under one seed, so that neither rounding nor dropout differs.
    """

    def ask(first: Tensor, second: Tensor) -> Tensor:
        with seeded(0, example.device):
            return answer(torch.cat([first, second]))

    faint, stark = _probes(example, count)
    among_alike = ask(faint, faint)[count:]
    of_others, among_others = ask(stark, faint).chunk(2)
    allowed = TOLERANCE * _distance(among_alike, of_others) + ROUNDING * float(among_alike.norm())
    if not _distance(among_alike, among_others) > allowed:
        return False
    # A model may also draw from a generator that no seed reaches.
    again = torch.cat([ask(faint, faint)[count:], ask(stark, faint)[count:]])
    return _distance(again, torch.cat([among_alike, among_others])) <= allowed


@torch.no_grad()
def require_answers(answer: Callable[[Tensor], Tensor], example: Tensor) -> None:
    """Stop if two images that are told apart in one batch get the same scores when each is alone."""

    def ask(images: Tensor) -> Tensor:
        with seeded(0, example.device):
            return answer(images)

    faint, stark = _probes(example, 1)
    together = ask(torch.cat([faint, stark]))
    if _distance(ask(faint), ask(stark)) < TOLERANCE * _distance(together[0], together[1]):
        raise PubDefError(NO_ANSWER_ALONE)
