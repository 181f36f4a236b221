"""The input and output of an exported program, which must match those of the user's own model."""

from pubdef_core.models.classifier import Classifier, SingleModel


def takes_one_image(model: Classifier) -> bool:
    """A program cannot loop over a batch of any size, so it takes one image if a network in it does."""
    conventions = [part.config.convention for part in model.modules() if isinstance(part, SingleModel)]
    return any(convention and convention.most == 1 for convention in conventions)


def output_name(model: Classifier) -> str:
    convention = model.config.convention if isinstance(model, SingleModel) else None
    if convention and convention.answer == "probabilities":
        return "probabilities"
    return "logits"
