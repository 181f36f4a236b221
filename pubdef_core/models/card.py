"""`model.json`, which describes a saved model. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any, Literal

from pubdef_core.errors import DamagedArtifactError, PubDefError, check_format
from pubdef_core.study.base import Section

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"
OTHER_STATE = "state.pt"
"""What safetensors cannot hold of a network's state, such as quantised weights."""
IDENTITIES = "pubdef_identities"
"""The note in an exported file by which its weights are known again, however they were folded."""
READING = "pubdef_reading"
"""The note that says how its pictures were read."""
BEHAVIOUR = "behaviour.json"
"""Beside the card of a model that runs a user's code."""


class Policy(Section):
    """How a model made of several answers one query."""

    rule: Literal["mean", "mean-logits", "vote", "random"]
    """`mean` averages probabilities. A tied `vote` goes to the earliest member among the tied."""
    draw: int | None = None
    """Members drawn for each query, with replacement. None means one for `random`, and otherwise all."""
    weight_noise: float = 0.0
    """Deviation of Gaussian noise on each drawn member's weights, fresh from the originals each time."""

    @property
    def drawn(self) -> int | None:
        return 1 if self.rule == "random" else self.draw

    @property
    def is_random(self) -> bool:
        return self.drawn is not None or self.weight_noise > 0


def read_card(folder: Path) -> dict[str, Any]:
    try:
        card = json.loads((folder / CARD).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise PubDefError(f"{folder} is not a model's folder: it has no {CARD}.") from None
    except ValueError as error:
        raise DamagedArtifactError(folder, f"{CARD} is unreadable") from error
    check_format(folder, card.get("format_version"), FORMAT)
    return dict(card)


def member_folders(folder: Path) -> list[Path]:
    """The folders of a model's members. A single network is its own only member."""
    card = read_card(folder)
    return [folder / "members" / str(n) for n in range(card["members"])] if "members" in card else [folder]


RECORD = "selection.json"
