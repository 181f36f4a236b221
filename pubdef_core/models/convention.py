"""How someone's network must be called, and how its answer becomes logits."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.devices import is_out_of_memory, seeded
from pubdef_core.errors import PubDefError
from pubdef_core.models.batches import depends_on_batch, require_answers
from pubdef_core.models.last_layer import logits_behind, recorded, two_logits, two_probabilities
from pubdef_core.models.settings import AnswerKind
from pubdef_core.settings import Section

ANSWER_NAMES = (
    "logits",
    "main",
    "out",
    "output",
    "scores",
    "probabilities",
    "probs",
    "predictions",
    "labels",
)
LABEL_NAMES = ("label", "class", "classes", "class_name", "name", "prediction")
Batch = tuple[int, int | None]
"""The fewest and the most images that a network takes at once."""
LABEL_PROBES = 8
"""How many pictures test whether a model that gives only labels depends on its batch."""
_TINY = torch.finfo(torch.float32).tiny


def _covers_batch(part: Any, images: int, dimensions: int) -> bool:
    """Whether it is an array of at least so many dimensions, with a row for each image."""
    return getattr(part, "ndim", 0) >= dimensions and len(part) == images


def _outputs(answer: Any, images: int) -> dict[str, Any]:
    """Split an answer that has several outputs into its parts, by name or position. Any other has none."""
    if hasattr(answer, "_asdict"):
        answer = answer._asdict()
    if isinstance(answer, Mapping):
        return {str(name): part for name, part in answer.items()}
    if not isinstance(answer, tuple | list):
        return {}
    # A list may also be the answer itself, with an item for each image.
    may_be_items = isinstance(answer, list) and len(answer) == images
    dimensions = 2 if may_be_items else 1
    if not any(_covers_batch(part, images, dimensions) for part in answer):
        return {}
    return {str(position): part for position, part in enumerate(answer)}


def _holds_class_names(part: Any, images: int) -> bool:
    if isinstance(part, str) or not np.iterable(part):
        return False
    return isinstance(next(iter(part), None), str | bytes) and len(list(part)) == images


def _are_one_answer(scores: Iterable[Tensor]) -> bool:
    """Whether they all give the same probabilities, as logits and their softmax do."""
    each = [part if _within_unit_range(part) else part.softmax(1) for part in scores]
    return all(part.shape == each[0].shape and torch.allclose(part, each[0], atol=1e-5) for part in each)


def choose_output(answer: Any, images: int, classes: Collection[int]) -> str | None:
    """Of several outputs, choose the one whose width is among `classes`. Scores go before labels."""
    parts = _outputs(answer, images)
    if len(parts) < 2:
        return None
    rows = {}
    for name, part in parts.items():
        with suppress(PubDefError):
            rows[name] = as_rows(part, images)
    scores = {name: part.double() for name, part in rows.items() if part.shape[1] in classes}
    if scores and _are_one_answer(scores.values()):
        return next(iter(scores))
    single = [name for name, part in rows.items() if part.shape[1] == 1]
    labels = [name for name, part in parts.items() if name not in rows and _holds_class_names(part, images)]
    labels += [name for name in single if not rows[name].is_floating_point()]
    fitting = list(scores) or labels
    if not fitting and 2 in classes:
        fitting = single
    usual = [name for name in (*ANSWER_NAMES, *LABEL_NAMES) if name in (fitting or parts)]
    if usual or len(fitting) == 1:
        return (usual or fitting)[0]
    raise PubDefError(
        f"The model has the outputs {', '.join(fitting or parts)}, and {'each' if fitting else 'none'} "
        "fits the classes. Name the one that classifies as its 'output'.",
        keys=["output"],
    )


def _pick_entry(answer: Mapping[Any, Any]) -> Any:
    for name in ANSWER_NAMES:
        if name in answer:
            return answer[name]
    if len(answer) != 1:
        raise PubDefError(f"The model answers with the entries {list(answer)}. Name one 'logits'.")
    return next(iter(answer.values()))


def pick(answer: Any, images: int, output: str | None = None) -> Any:
    """Return the part of an answer that classifies: `output`, one with a usual name, or else the first."""
    if output:
        parts = _outputs(answer, images)
        if output in parts:
            return parts[output]
        if parts:
            raise PubDefError(f"The model has no output '{output}'. It has {', '.join(parts)}.")
    if isinstance(answer, Mapping):
        return _pick_entry(answer)
    if hasattr(answer, "logits"):
        return answer.logits
    # A list may also be the answer itself, with an item for each image.
    dimensions = 1 if isinstance(answer, tuple) else 2
    if isinstance(answer, tuple | list) and answer and _covers_batch(answer[0], images, dimensions):
        return answer[0]
    return answer


def _unusable_answer(images: int, found: str) -> PubDefError:
    return PubDefError(
        f"For {images} images the model must give scores of shape ({images}, classes), "
        f"or one score or label for each. It gives {found}."
    )


def as_rows(answer: Any, images: int) -> Tensor:
    """Convert an answer to an (image, value) tensor of its own type."""
    values = pick(answer, images)
    if not isinstance(values, Tensor):
        try:
            values = torch.tensor(np.asarray(values))
        except (TypeError, ValueError):
            raise _unusable_answer(images, repr(values)[:80]) from None
    values = torch.atleast_1d(values)
    if values.shape[0] != images or sum(size != 1 for size in values.shape[1:]) > 1:
        raise _unusable_answer(images, f"shape {tuple(values.shape)}")
    if values.is_quantized:
        values = values.dequantize()
    return values.reshape(images, -1)


def eval_mode(model: nn.Module) -> nn.Module:
    try:
        model.eval()
    except NotImplementedError:  # A torch.export program keeps the mode that it was traced in.
        for module in model.modules():
            module.training = False
    return model


class Convention(Section):
    """How to call a network that does not simply take any batch of floats and give logits."""

    batch: Batch = (1, None)
    cast: bool = False
    """It takes images in its weights' type."""
    answer: AnswerKind = "logits"
    """A single logit or probability is that of the second of two classes."""
    classes: int | None = None
    """How many there are, where it answers with labels."""
    refusal: int | None = None
    """The label by which it refuses, such as -1. It counts as the last of its `classes`."""
    sigmoids: bool = False
    """Each class has a probability of its own, and they do not add up to 1."""
    percent: bool = False
    """Its probabilities add up to 100."""
    alone: bool = False
    """Its answer depends on the rest of the batch, so it gets one image at a time, or copies of one."""

    @property
    def most(self) -> int | None:
        """How many different images it gets at once."""
        return 1 if self.alone else self.batch[1]

    @property
    def regroups(self) -> bool:
        """Whether the network sees other batches than it is asked about."""
        return self.alone or self.batch != (1, None)

    def _in_batches(self, x: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
        """Call `work` on batches of a size that the network takes. A short one repeats its last image."""
        fewest = self.batch[0]
        answers = []
        parts = x.split(self.most) if self.most else [x]
        for part in parts:
            count = part.shape[0]
            if fewest > 1 and count < fewest:
                part = torch.cat([part, part[-1:].expand(fewest - count, -1, -1, -1)])
            answers.append(work(part)[:count].to(x.device))
        return torch.cat(answers)

    def _call(self, network: nn.Module, x: Tensor) -> Tensor:
        dtype = x.dtype
        if self.cast:
            dtype = next((p.dtype for p in network.parameters() if p.is_floating_point()), dtype)
        given = x.to(dtype).clone(memory_format=torch.contiguous_format)
        return as_rows(network(given), given.shape[0])

    def ask(self, network: nn.Module, x: Tensor) -> Tensor:
        """Return the network's answer as (image, value). It gets a contiguous copy, which it may change."""
        return self._in_batches(x, partial(self._call, network))

    def scores(self, network: nn.Module, x: Tensor) -> Tensor:
        """Return its answer on the scale of logits. Probabilities that rounded to one value stay tied."""
        return self._as_scores(self.ask(network, x))

    def logits(self, network: nn.Module, x: Tensor) -> Tensor:
        """Return what goes into its last softmax or sigmoid. Where that cannot be read, return `scores`."""
        if self.answer != "probabilities" or torch.compiler.is_exporting():
            return self.scores(network, x)
        return self._in_batches(x, partial(self._read_logits, network))

    def _read_logits(self, network: nn.Module, x: Tensor) -> Tensor:
        values, activations = recorded(partial(self._call, network, x))
        rounding = 0.0
        if values.is_floating_point():
            rounding = 4 * torch.finfo(values.dtype).eps
        logits = logits_behind(self._as_probabilities(values), activations, rounding)
        if logits is None:
            return self._as_scores(values)
        return logits

    def _as_probabilities(self, values: Tensor) -> Tensor:
        if self.percent:
            return values.float() / 100
        if values.shape[1] == 1 and not torch.compiler.is_compiling() and not _within_unit_range(values):
            raise PubDefError(
                "The model's one output was taken for a probability, and it has left [0, 1]. "
                "Set 'answer: logits' on the model, or have it return two logits.",
                keys=["answer"],
            )
        return two_probabilities(values.float())

    def _as_scores(self, values: Tensor) -> Tensor:
        if self.answer == "labels":
            return self._one_hot(values[:, 0].long())
        if self.answer == "logits":
            return two_logits(values.float())
        probabilities = self._as_probabilities(values)
        logarithms = probabilities.clamp_min(_TINY).log()
        if self.sigmoids:
            return logarithms - (1 - probabilities).clamp_min(_TINY).log()
        return logarithms

    def served(self, network: nn.Module, x: Tensor, outputs: list[int] | None) -> Tensor:
        """Return its answer in the form that it gives it, for the classes that these `outputs` score."""
        if self.answer == "labels":
            return self.scores(network, x)[:, outputs or slice(None)]
        values = self.ask(network, x).float()
        if not outputs:
            return values
        if values.shape[1] == 1:
            if outputs[-1] == 1:
                return values
            if self.answer == "logits":  # The two classes are swapped.
                return -values
            return 1 - values
        chosen = values[:, outputs]
        if self.answer == "logits" or self.sigmoids or len(outputs) == values.shape[1]:
            return chosen
        # The outputs that are left out took a share.
        return chosen * values.sum(1, keepdim=True) / chosen.sum(1, keepdim=True).clamp_min(_TINY)

    def _one_hot(self, labels: Tensor) -> Tensor:
        classes = self.classes or max(int(labels.max()) + 1, 2)
        given = labels
        last = classes - 1
        if self.refusal is not None:
            given = labels[labels != self.refusal]
            labels = labels.where(labels != self.refusal, last)
            last -= 1
        unknown = given[(given < 0) | (given > last)]
        if len(unknown):
            raise PubDefError(
                f"The model answers with the label {int(unknown[0])}, which is not in 0..{last}. "
                "Give it 'classes': a name for each of its labels, in order.",
                keys=["classes"],
            )
        return F.one_hot(labels, classes).float()


def _within_unit_range(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _adds_up(values: Tensor, total: float) -> bool:
    rounding = max(1e-3, 2 * torch.finfo(values.dtype).eps)
    return bool((values >= 0).all() and ((values.float().sum(1) / total - 1).abs() < rounding).all())


def _on_extremes(convention: Convention, network: nn.Module, x: Tensor) -> list[Tensor]:
    """Collect the network's answers to extreme images, leaving out any that it fails on."""
    answers = []
    for scale in (1, 30):
        with suppress(Exception), seeded(scale, x.device):
            colours = torch.rand(16, x.shape[1], 1, 1, device=x.device).round()
            extremes = (colours + torch.rand(16, *x.shape[1:], device=x.device).round()) / 2
            for pair in extremes.split(2):  # More may not fit in memory.
                answers.append(convention.ask(network, scale * pair - scale // 2))
    return answers


def _are_sigmoids(values: Tensor, convention: Convention, network: nn.Module, x: Tensor) -> bool:
    """Whether `values` in [0, 1] are probabilities. Logits may lie there by chance, but not on all images."""
    every = torch.cat([values, *_on_extremes(convention, network, x)])
    if not _within_unit_range(every):
        return False
    if values.shape[1] == 1 or every.max() - every.min() > 0.5:
        return True
    # An untrained network's logits hardly move, so look for the sigmoid itself.
    answer, activations = recorded(partial(convention.ask, network, x[:1]))
    return logits_behind(answer.float(), activations, 0) is not None


class _Kind(NamedTuple):
    """The keys of a `Convention` that say what a network's values are."""

    answer: AnswerKind
    sigmoids: bool = False
    percent: bool = False


def _kind(
    values: Tensor, convention: Convention, network: nn.Module, x: Tensor, stated: AnswerKind | None
) -> _Kind:
    """Tell whether the network's `values` are logits, probabilities or labels."""
    if stated == "logits" or stated == "labels":
        return _Kind(stated)
    is_single = values.shape[1] == 1
    if not values.is_floating_point() and is_single:
        return _Kind(stated or "labels")
    if not values.is_floating_point():
        return _Kind(stated or "logits")
    if values.is_meta:
        return _Kind("logits")
    if not is_single and _adds_up(values, 1):
        return _Kind("probabilities")
    if not is_single and _adds_up(values, 100):
        return _Kind("probabilities", percent=True)
    if _within_unit_range(values) and (stated or _are_sigmoids(values, convention, network, x)):
        return _Kind("probabilities", sigmoids=not is_single)
    return _Kind(stated or "logits")


def _needs_to_be_alone(found: Convention, network: nn.Module, x: Tensor) -> bool:
    if x.is_meta or found.most == 1:
        return False

    def answer(images: Tensor) -> Tensor:
        values = found.ask(network, images).float()
        if found.answer == "probabilities":  # Small ones tell as much as large ones.
            return values.clamp_min(_TINY).log()
        return values

    count = 1
    if found.answer == "labels":
        count = min(LABEL_PROBES, (found.most or 2 * LABEL_PROBES) // 2)
    try:
        depends = depends_on_batch(answer, x, count)
    except Exception as error:  # It refuses such pictures, as a network that checks its input may.
        if is_out_of_memory(error):
            raise
        return False
    if depends and found.answer != "labels":
        require_answers(answer, x)
    return depends


def _failure(error: Exception, x: Tensor) -> PubDefError:
    if isinstance(error, PubDefError):
        return error
    problem = f"The model fails on images of shape {tuple(x.shape[1:])}: {type(error).__name__}: {error}."
    if x.shape[-1] in (1, 3) and x.shape[1] not in (1, 3):
        hint = "They look like (N, H, W, C), and (N, C, H, W) is expected: use images.permute(0, 3, 1, 2)."
        return PubDefError(f"{problem} {hint}")
    hint = "If it is made for other images, set its 'input_size', or the data's 'image_size' or 'channels'."
    return PubDefError(f"{problem} {hint}", keys=["input_size", "image_size", "channels"])


def _gives_logits(network: nn.Module, x: Tensor) -> bool:
    with suppress(Exception):
        answer = network(x)
        return bool(answer.dtype == torch.float32 and answer.ndim == 2 and answer.shape[1] > 1)
    return False


@torch.no_grad()
def discover(
    network: nn.Module,
    x: Tensor,
    *,
    declared: Batch | None = None,
    usual: int | None = None,
    answer: AnswerKind | None = None,
) -> Convention | None:
    """Find by trial how `network` takes images like `x`. Return None if it takes any batch and gives logits.

    `declared` is the batch size that its file states, and `usual` one that it is known to work at.
    `answer` is what its owner says that it gives.
    """
    batches: list[Batch] = [(1, None), (2, None), (1, 1)]
    if usual:
        batches.append((usual, usual))
    if declared:
        batches = [declared]
    errors: list[Exception] = []
    for batch, cast in product(batches, (False, True)):
        found = Convention(batch=batch, cast=cast)
        try:
            values = found.ask(network, x[torch.arange(batch[0] + 1) % len(x)])
            found.ask(network, x[:1])
        except Exception as error:  # It is someone else's code.
            if is_out_of_memory(error):
                raise
            errors.append(error)
            continue
        found = found.model_copy(update=_kind(values, found, network, x, answer)._asdict())
        if _needs_to_be_alone(found, network, x):
            found = found.model_copy(update={"alone": True})
        # A crop keeps its strides here, since a network may be unable to view it.
        given = x.clone() if x.is_contiguous() else x
        if found == Convention() and _gives_logits(network, given) and not answer:
            return None
        return found
    raise _failure(errors[0], x) from errors[0]
