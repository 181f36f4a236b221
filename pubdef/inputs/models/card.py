"""`model.json`, which describes a saved model. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any

from pubdef_core.errors import DamagedArtifactError, PubDefError, check_format

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"
OTHER_STATE = "state.pt"
"""What safetensors cannot hold of a network's state, such as quantised weights."""
IDENTITIES = "pubdef_identities"
"""The metadata key in an export that names its original weights, which exporting may have folded."""
DECODING = "pubdef_reading"
"""The metadata key in an export that says how its pictures were decoded."""
BEHAVIOUR = "behaviour.json"
"""For a model that runs a user's code: a record of what that code did, by which a change in it shows."""
RECORD = "selection.json"
"""For a trained defense: the record of how it was chosen."""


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
    if "members" not in card:
        return [folder]
    return [folder / "members" / str(number) for number in range(card["members"])]
