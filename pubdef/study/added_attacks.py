"""The attacks that a study adds for a target that refuses, or that is served through JPEG or a resize."""

from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.models.settings import Serving


def attacks_on_abstention(steps: int, stage: int | None) -> list[AttackSpec]:
    """List the further attacks on a target that may refuse to answer.

    An attack towards one class gives more confident wrong answers than one away from the label. One at half
    the budget may pass a model that refuses whatever looks perturbed.
    """
    confident = {"name": "bilinear-dim-target-runner-up", "steps": steps, "stage": stage}
    faint = {"name": "mpgd-shrunken", "stage": stage}
    return [AttackSpec.model_validate(confident), AttackSpec.model_validate(faint)]


def attack_through(path: Serving, method: str = "mpgd") -> AttackSpec:
    """Return the attack that adapts `method` to a target's serving path. Equal paths give equal names."""
    name = method
    if path.resize:
        name += "-resize-{}x{}".format(*path.resize)
    if path.jpeg:
        name += f"-jpeg-{path.jpeg}"
    return AttackSpec.model_validate({"name": name, "method": method, "through": path})
