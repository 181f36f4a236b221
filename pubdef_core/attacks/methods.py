"""The built-in attacks. Each gradient attack is one entry that names its parts. It imports no torch."""

import math
from typing import NamedTuple

TRANSFORM_COPIES = {
    "diverse": 1,
    "bilinear": 1,
    "seldom-bilinear": 1,
    "admix": 3,
    "scale": 5,
    "shuffle-rotate": 20,
    "neighbours": 20,
}
"""How many views of an image each transform in `transforms.TRANSFORMS` makes."""
ON_FEATURES = ("attribution", "feature-distance", "feature-cosine", "dispersion")
PATH_POINTS = 30
"""Images between black and the clean one, over which `na` averages its attribution."""
PRUNED_VARIANTS = 5
"""Pruned copies of the source that one step runs, in an attack with `pruning`."""
ESCALATED = "smooth-relu"
"""The attack that gains most from more sources and steps."""


class Composition(NamedTuple):
    """A gradient attack, as the names of its parts."""

    words: str
    """A short description, for the report."""
    objective: str = "cross-entropy"
    """A key of `objectives.LOSSES`, or one of `ON_FEATURES`."""
    transforms: tuple[str, ...] = ()
    """Keys of `transforms.TRANSFORMS`, which are applied in this order."""
    smooth: bool = False
    """Whether the gradient is smoothed with a Gaussian kernel."""
    update: str = "sign"
    """A key of `updates.UPDATES`."""
    steps: int | None = None
    """Set where the number of steps is part of the method. It then starts at the clean image."""
    pruning: float | None = None
    smooths_relus: bool = False
    crossing: float = 8
    """A long run takes steps of epsilon / `crossing`, which transfer better than finer ones."""

    def step_size(self, epsilon: float, steps: int) -> float:
        """The step size for a run of `steps` steps in all."""
        return epsilon / min(self.crossing, steps / 2.5)

    @property
    def views(self) -> int:
        """How many transformed copies of each image one step runs."""
        return math.prod(TRANSFORM_COPIES[name] for name in self.transforms)


# The first eleven are the PubDef paper's, so a new attack goes at the end.
COMPOSITIONS = {
    "pgd": Composition("plain gradient steps"),
    "mpgd": Composition("gradient steps with momentum", update="momentum"),
    "pregradient": Composition("momentum that looks ahead along the last gradient", update="pregradient"),
    "di": Composition("gradient steps on randomly resized images", transforms=("diverse",)),
    "ti": Composition("steps along a smoothed gradient", smooth=True),
    "admix": Composition("gradient steps on images mixed with others", transforms=("admix", "scale")),
    "na": Composition("steps against the features that matter to the class", "attribution"),
    "ni-si-ti-dim": Composition(
        "smoothed momentum on resized and dimmed images",
        transforms=("diverse", "scale"),
        smooth=True,
        update="nesterov",
    ),
    "ni-admix-ti-dim": Composition(
        "smoothed momentum on mixed, resized and dimmed images",
        transforms=("admix", "diverse", "scale"),
        smooth=True,
        update="nesterov",
    ),
    "apgd-ce": Composition("gradient steps that adapt their size", update="auto"),
    "apgd-dlr": Composition("adaptive steps on the ratio of logits", "dlr", update="auto"),
    "dim": Composition("momentum on randomly resized images", transforms=("diverse",), update="momentum"),
    "bilinear-dim": Composition(
        "momentum on smoothly resized images", transforms=("bilinear",), update="momentum", steps=100
    ),
    "smooth-relu": Composition(
        "momentum on gradients that pass smoothly through each ReLU",
        transforms=("seldom-bilinear",),
        update="short-momentum",
        steps=100,
        smooths_relus=True,
        crossing=3,
    ),
    "bsr": Composition(
        "momentum on shuffled, rotated strips", transforms=("shuffle-rotate",), update="momentum"
    ),
    "mef": Composition(
        "momentum averaged over nearby images", transforms=("neighbours",), update="half-momentum"
    ),
    "long-ti-dim": Composition(
        "a long run of smoothed momentum on resized images",
        transforms=("diverse",),
        smooth=True,
        update="momentum",
        steps=100,
    ),
    "rapa": Composition(
        "a long run of momentum on randomly pruned copies of the source",
        "logit",
        transforms=("diverse",),
        smooth=True,
        update="momentum",
        steps=300,
        pruning=0.05,
    ),
    "feature": Composition("pushing the source's features away", "feature-distance", update="momentum"),
    "cosine": Composition(
        "turning the source's features away", "feature-cosine", ("diverse",), update="momentum"
    ),
    "dispersion": Composition("flattening the source's features", "dispersion", update="momentum"),
}
OTHERS = {
    "noise": "random noise, as a control",
    "blend": "a blend of other attacks' perturbations",
    "cw": "the smallest change that fools the source",
    "autoattack": "AutoAttack's four attacks in turn",
    "function": "an attack from your own file",
}
METHODS = (*COMPOSITIONS, *OTHERS)
PAPER_ATTACKS = METHODS[:11]
FEATURE_ATTACKS = tuple(name for name, parts in COMPOSITIONS.items() if parts.objective in ON_FEATURES)
LABEL_FREE = (
    *(name for name in FEATURE_ATTACKS if COMPOSITIONS[name].objective != "attribution"),
    "noise",
    "blend",
)
