"""A saved model together with its rule for refusing."""

from pathlib import Path

import torch

from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.folder import load_target, may_answer_outside
from pubdef_core.models.classifier import Classifier, SingleModel
from pubdef_core.models.settings import Abstention


def abstention_of(folder: Path) -> Abstention | None:
    """A model that is trained from another keeps its rule. One that is made of several has none."""
    card = read_card(folder)
    keys = card.get("blueprint", card).get("abstention")
    return Abstention(**keys) if keys else None


def show_outputs(model: SingleModel, rule: Abstention, *, others: bool) -> Abstention:
    """Have it give the classes, then any `others`, then the refusal. Returns the rule for that order."""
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
    """Have an output that refuses follow the classes, so that an image which it wins is not counted right."""
    if not isinstance(model, SingleModel):
        return
    rule = model.config.abstention
    if rule and rule.output is not None:
        show_outputs(model, rule, others=False)


def load_deployed(folder: Path) -> tuple[Classifier, Abstention | None]:
    """A model that abstains gives all its outputs, since its confidence depends on each of them."""
    model = load_target(folder)
    rule = abstention_of(folder)
    if rule and "in_memory" not in read_card(folder):
        assert isinstance(model, SingleModel)
        rule = show_outputs(model, rule, others=may_answer_outside(folder))
    return model, rule
