"""The attacks that a study adds for a target that refuses, or that is served through JPEG or a resize."""

from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.models.settings import Serving


def attacks_on_abstention(steps: int, stage: int | None) -> list[AttackSpec]:
    """For a target that may refuse.

    An attack towards one class gives more confident wrong answers than one away from the label. One at half
    the budget may pass a model that refuses whatever looks perturbed.
    """
    confident = {"name": "bilinear-dim-target-runner-up", "steps": steps, "stage": stage}
    faint = {"name": "mpgd-shrunken", "stage": stage}
    return [AttackSpec.model_validate(confident), AttackSpec.model_validate(faint)]


def attack_through(path: Serving, method: str = "mpgd") -> AttackSpec:
    """The entry that adapts `method` to a target's serving path. Equal paths give equal names."""
    resize = "-resize-{}x{}".format(*path.resize) if path.resize else ""
    jpeg = f"-jpeg-{path.jpeg}" if path.jpeg else ""
    return AttackSpec.model_validate({"name": f"{method}{resize}{jpeg}", "method": method, "through": path})
