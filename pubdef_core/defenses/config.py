"""What one run of the training loop works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from pubdef_core.defenses.settings import StoredAttack, Training
from pubdef_core.settings import Precision
from pubdef_core.threats import Linf, ThreatModel

USUAL_THREAT = Linf(8 / 255)


@dataclass(frozen=True)
class TrainingConfig:
    recipe: Training
    images: Path
    """The store of training images."""
    validation: Path
    """The store on which checkpoints are compared."""
    validation_images: int = 500
    threat: ThreatModel = USUAL_THREAT
    name: str = "model"
    """With the seed, it decides the random choices."""
    seed: int = 0
    precision: Precision = "auto"
    flip: bool = True
    stored_attacks: Sequence[StoredAttack] = ()
    fixed: Sequence[nn.Module] = ()
    """Sources that the loss itself runs."""
