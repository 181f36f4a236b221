"""What a store of perturbations is asked to hold. It imports no torch."""

from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.settings import Precision, Section

TRAINING_SPLITS = ("train", "public")


class Request(Section):
    """Everything that decides what a store of perturbations holds, apart from its model and its images."""

    attack: AttackSpec
    """With its defaults filled in by `resolved`."""
    source: str
    split: str
    seed: int
    precision: Precision = "auto"
    copies: int = 1
    """Each image is attacked this many times, with other random choices."""
    limit: int | None = None
    """Attack only this many images, from the start."""
    crop: bool = False
    flip: bool = False

    @property
    def for_training(self) -> bool:
        return self.split in TRAINING_SPLITS

    def count(self, images: int) -> int:
        return min(images, self.limit or images)
