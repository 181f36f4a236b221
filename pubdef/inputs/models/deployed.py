"""Loads a saved model together with its rule for refusing to answer."""

from pathlib import Path

import torch

from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.folder import load_target, may_answer_outside
from pubdef_core.models.classifier import Classifier, SingleModel
from pubdef_core.models.settings import Abstention


def abstention_of(folder: Path) -> Abstention | None:
    """A saved model's rule for refusing. A model trained from another keeps it, and an ensemble has none."""
    card = read_card(folder)
    keys = card.get("blueprint", card).get("abstention")
    if not keys:
        return None
    return Abstention(**keys)


def show_outputs(model: SingleModel, rule: Abstention, *, others: bool) -> Abstention:
    """Reorder the model's outputs: the data's classes, then the rest if `others`, then the refusal.

    Returns the rule for that order.
    """
    every = range(rule.outputs or len(model.classes))
    order = list(model.config.outputs or every)
    if others:
        order += sorted(set(every) - {*order, rule.output})
    if rule.output is not None:
        order.append(rule.output)
        rule = rule.model_copy(update={"output": len(order) - 1})
    model.config = model.config.model_copy(update={"outputs": order})
    model.outputs = torch.tensor(order)
    model.keeps_others = False
    return rule


def show_refusal(model: Classifier) -> None:
    """Add the refusal's output after the classes, so that a refused image does not count as right."""
    if not isinstance(model, SingleModel):
        return
    rule = model.config.abstention
    if rule and rule.output is not None:
        show_outputs(model, rule, others=False)


def load_deployed(folder: Path) -> tuple[Classifier, Abstention | None]:
    """Load a model and its rule. One that abstains gives all its outputs, which its confidence depends on."""
    model = load_target(folder)
    rule = abstention_of(folder)
    if rule and "in_memory" not in read_card(folder):
        assert isinstance(model, SingleModel)
        rule = show_outputs(model, rule, others=may_answer_outside(folder))
    return model, rule
