"""How someone's network must be called, and how its answer becomes logits."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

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
"""Pictures on which a model that gives only labels is tried in two batches."""
_TINY = torch.finfo(torch.float32).tiny


def _outputs(answer: Any, images: int) -> dict[str, Any]:
    """The parts of an answer that has several outputs, by name or position."""
    if isinstance(named := answer._asdict() if hasattr(answer, "_asdict") else answer, Mapping):
        return {str(name): part for name, part in named.items()}
    if not isinstance(answer, tuple | list):
        return {}
    # A list may also be the answer itself, with an item for each image.
    is_items = len(answer) == images and isinstance(answer, list)
    least = 2 if is_items else 1
    parts = (part for part in answer if getattr(part, "ndim", 0) >= least and len(part) == images)
    return {str(n): part for n, part in enumerate(answer)} if next(parts, None) is not None else {}


def choose_output(answer: Any, images: int, classes: Collection[int]) -> str | None:
    """Of several outputs, the one whose width is among `classes`. Scores go before labels."""
    if len(parts := _outputs(answer, images)) < 2:
        return None
    rows, names = {}, []
    for name, part in parts.items():
        with suppress(PubDefError):
            rows[name] = as_rows(part, images)
        if name not in rows and np.iterable(part) and isinstance(next(iter(part), None), str | bytes):
            names += [name] if len(list(part)) == images and not isinstance(part, str) else []
    scores = {name: part.double() for name, part in rows.items() if part.shape[1] in classes}
    # Logits and their softmax are one answer.
    kinds = [part if _within_unit_range(part) else part.softmax(1) for part in scores.values()]
    if kinds and all(k.shape == kinds[0].shape and torch.allclose(k, kinds[0], atol=1e-5) for k in kinds):
        return next(iter(scores))
    lone = [name for name, part in rows.items() if part.shape[1] == 1]
    labels = [*names, *(name for name in lone if not rows[name].is_floating_point())]
    fitting = list(scores) or labels or (lone if 2 in classes else [])
    usual = [name for name in (*ANSWER_NAMES, *LABEL_NAMES) if name in (fitting or parts)]
    if usual or len(fitting) == 1:
        return (usual or fitting)[0]
    raise PubDefError(
        f"The model has the outputs {', '.join(fitting or parts)}, and {'each' if fitting else 'none'} "
        "fits the classes. Name the one that classifies as its 'output'."
    )


def pick(answer: Any, images: int, output: str | None = None) -> Any:
    """The part of an answer that classifies: `output`, one with a usual name, the only one, or the first."""
    if output and (parts := _outputs(answer, images)):
        if output not in parts:
            raise PubDefError(f"The model has no output '{output}'. It has {', '.join(parts)}.")
        return parts[output]
    if isinstance(answer, Mapping):
        names = [name for name in ANSWER_NAMES if name in answer] or (
            list(answer) if len(answer) == 1 else []
        )
        if not names:
            raise PubDefError(f"The model answers with the entries {list(answer)}. Name one 'logits'.")
        return answer[names[0]]
    # A list may also be the answer itself, with an item for each image.
    least = 1 if isinstance(answer, tuple) else 2
    if isinstance(answer, tuple | list) and answer and not hasattr(answer, "logits"):
        return answer[0] if getattr(answer[0], "ndim", 0) >= least and len(answer[0]) == images else answer
    return getattr(answer, "logits", answer)


def as_rows(answer: Any, images: int) -> Tensor:
    """An answer as (image, value), in its own type."""
    picked = pick(answer, images)
    try:
        values = torch.atleast_1d(picked if isinstance(picked, Tensor) else torch.tensor(np.asarray(picked)))
    except (TypeError, ValueError):
        found = repr(picked)[:80]
    else:
        if values.shape[0] == images and sum(size != 1 for size in values.shape[1:]) <= 1:
            return (
                values.dequantize().reshape(images, -1) if values.is_quantized else values.reshape(images, -1)
            )
        found = f"shape {tuple(values.shape)}"
    raise PubDefError(
        f"For {images} images the model must give scores of shape ({images}, classes), "
        f"or one score or label for each. It gives {found}."
    )


def eval_mode(model: nn.Module) -> nn.Module:
    try:
        model.eval()
    except NotImplementedError:  # A torch.export program keeps the mode that it was traced in.
        for module in model.modules():
            module.training = False
    return model


class Convention(Section):
    """For a network that does not simply take any batch of floats and give logits."""

    batch: Batch = (1, None)
    cast: bool = False
    """It takes images in its weights' type."""
    answer: AnswerKind = "logits"
    """A single logit or probability is that of the second of two classes."""
    classes: int | None = None
    """How many there are, where it answers with labels."""
    refusal: int | None = None
    """A label such as -1, which stands for the last of those."""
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
        fewest = self.batch[0]
        answers = []
        for part in x.split(self.most) if self.most else [x]:
            count = part.shape[0]
            if fewest > 1 and count < fewest:
                part = torch.cat([part, part[-1:].expand(fewest - count, -1, -1, -1)])
            answers.append(work(part)[:count].to(x.device))
        return torch.cat(answers)

    def _call(self, network: nn.Module, x: Tensor) -> Tensor:
        weights = (p.dtype for p in network.parameters() if p.is_floating_point())
        dtype = next(weights, x.dtype) if self.cast else x.dtype
        given = x.to(dtype).clone(memory_format=torch.contiguous_format)
        return as_rows(network(given), given.shape[0])

    def ask(self, network: nn.Module, x: Tensor) -> Tensor:
        """Its answer as (image, value). It gets a contiguous copy of the images, which it may change."""
        return self._in_batches(x, partial(self._call, network))

    def scores(self, network: nn.Module, x: Tensor) -> Tensor:
        """Its answer on the scale of logits. Probabilities that were rounded to one value stay tied."""
        return self._as_scores(self.ask(network, x))

    def logits(self, network: nn.Module, x: Tensor) -> Tensor:
        """What goes into its last softmax or sigmoid. Where that cannot be read, its `scores`."""
        if self.answer != "probabilities" or torch.compiler.is_exporting():
            return self.scores(network, x)
        return self._in_batches(x, partial(self._read_logits, network))

    def _read_logits(self, network: nn.Module, x: Tensor) -> Tensor:
        values, activations = recorded(partial(self._call, network, x))
        rounding = 4 * torch.finfo(values.dtype).eps if values.is_floating_point() else 0
        logits = logits_behind(self._as_probabilities(values), activations, rounding)
        return self._as_scores(values) if logits is None else logits

    def _as_probabilities(self, values: Tensor) -> Tensor:
        if self.percent:
            return values.float() / 100
        if values.shape[1] == 1 and not torch.compiler.is_compiling() and not _within_unit_range(values):
            raise PubDefError(
                "The model's one output was taken for a probability, and it has left [0, 1]. "
                "Set 'answer: logits' on the model, or have it return two logits."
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
        """Its answer in its own form, for the classes that these `outputs` score."""
        if self.answer == "labels":
            return self.scores(network, x)[:, outputs or slice(None)]
        values = self.ask(network, x).float()
        if not outputs:
            return values
        if values.shape[1] == 1:
            opposite = -values if self.answer == "logits" else 1 - values
            return values if outputs[-1] == 1 else opposite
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
        if len(unknown := given[(given < 0) | (given > last)]):
            raise PubDefError(
                f"The model answers with the label {int(unknown[0])}, which is not in 0..{last}. "
                "Give it 'classes': a name for each of its labels, in order."
            )
        return F.one_hot(labels, classes).float()


def _within_unit_range(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _adds_up(values: Tensor, total: float) -> bool:
    rounding = max(1e-3, 2 * torch.finfo(values.dtype).eps)
    return bool((values >= 0).all() and ((values.float().sum(1) / total - 1).abs() < rounding).all())


def _on_extremes(convention: Convention, network: nn.Module, x: Tensor) -> list[Tensor]:
    """Its answers to harsh images, as far as it takes them."""
    answers = []
    for scale in (1, 30):
        with suppress(Exception), seeded(scale, x.device):
            colours = torch.rand(16, x.shape[1], 1, 1, device=x.device).round()
            extremes = (colours + torch.rand(16, *x.shape[1:], device=x.device).round()) / 2
            for pair in extremes.split(2):  # More may not fit in memory.
                answers.append(convention.ask(network, scale * pair - scale // 2))
    return answers


def _are_sigmoids(values: Tensor, convention: Convention, network: nn.Module, x: Tensor) -> bool:
    """Logits may lie in [0, 1] by chance. Only probabilities stay there whatever the images."""
    every = torch.cat([values, *_on_extremes(convention, network, x)])
    if not _within_unit_range(every):
        return False
    if values.shape[1] == 1 or every.max() - every.min() > 0.5:
        return True
    # An untrained network's logits hardly move, so it takes the sight of the sigmoid itself.
    answer, activations = recorded(partial(convention.ask, network, x[:1]))
    return logits_behind(answer.float(), activations, 0) is not None


def _kind(
    values: Tensor, convention: Convention, network: nn.Module, x: Tensor, stated: AnswerKind | None
) -> dict[str, Any]:
    """The keys of a `Convention` that say what these `values` of the network's are."""
    if stated in ("logits", "labels"):
        return {"answer": stated}
    is_single = values.shape[1] == 1
    if not values.is_floating_point():
        return {"answer": stated or ("labels" if is_single else "logits")}
    if values.is_meta:
        return {}
    if not is_single and _adds_up(values, 1):
        return {"answer": "probabilities"}
    if not is_single and _adds_up(values, 100):
        return {"answer": "probabilities", "percent": True}
    if _within_unit_range(values) and (stated or _are_sigmoids(values, convention, network, x)):
        return {"answer": "probabilities", "sigmoids": not is_single}
    return {"answer": stated or "logits"}


def _needs_to_be_alone(found: Convention, network: nn.Module, x: Tensor) -> bool:
    if x.is_meta or found.most == 1:
        return False

    def answer(images: Tensor) -> Tensor:
        values = found.ask(network, images).float()
        # Small probabilities tell as much as large ones.
        return values.clamp_min(_TINY).log() if found.answer == "probabilities" else values

    count = min(LABEL_PROBES, (found.most or 2 * LABEL_PROBES) // 2) if found.answer == "labels" else 1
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
    hint = "If it is made for other images, set its 'input_size', or the data's 'image_size' or 'channels'."
    if x.shape[-1] in (1, 3) and x.shape[1] not in (1, 3):
        hint = "They look like (N, H, W, C), and (N, C, H, W) is expected: use images.permute(0, 3, 1, 2)."
    return PubDefError(
        f"The model fails on images of shape {tuple(x.shape[1:])}: {type(error).__name__}: {error}. {hint}"
    )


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
    """Find by trial how `network` takes images like `x`. None means plainly, and that it gives logits.

    `declared` is the batch size that its file states, and `usual` one that it is known to work at.
    `answer` is what its owner says that it gives.
    """
    batches: list[Batch] = [(1, None), (2, None), (1, 1), *([(usual, usual)] if usual else [])]
    errors: list[Exception] = []
    for batch, cast in product([declared] if declared else batches, (False, True)):
        found = Convention(batch=batch, cast=cast)
        try:
            values = found.ask(network, x[torch.arange(batch[0] + 1) % len(x)])
            found.ask(network, x[:1])
        except Exception as error:  # It is someone else's code.
            if is_out_of_memory(error):
                raise
            errors.append(error)
            continue
        found = found.model_copy(update=_kind(values, found, network, x, answer))
        if _needs_to_be_alone(found, network, x):
            found = found.model_copy(update={"alone": True})
        # A crop keeps its strides here, since a network may be unable to view it.
        plain = found == Convention() and _gives_logits(network, x.clone() if x.is_contiguous() else x)
        return None if plain and not answer else found
    raise _failure(errors[0], x) from errors[0]
