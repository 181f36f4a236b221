"""Makes a model out of saved ones, with no training."""

from collections.abc import Sequence
from pathlib import Path

from pubdef.artifacts import link_tree
from pubdef.inputs.models.card import member_folders, read_card
from pubdef.inputs.models.folder import save_ensemble
from pubdef_core.errors import PubDefError
from pubdef_core.models.settings import Policy


def assemble(
    folder: Path, *, models: Sequence[Path], policy: Policy | None, members: Sequence[int] | None = None
) -> None:
    """Seat `models`, or the numbered `members` of the one model given. With no policy, copy it."""
    if members is not None:
        available = member_folders(models[0])
        if max(members) >= len(available):
            raise PubDefError(
                f"{models[0]} has {len(available)} members, so there is no member {max(members)}."
            )
        models = [available[number] for number in members]
    if policy is None:
        link_tree(models[0], folder)
    else:
        stored_attacks = [
            stream for model in models for stream in read_card(model)["provenance"].get("against", [])
        ]
        save_ensemble(
            models, policy, folder, {"against": sorted({tuple(stream) for stream in stored_attacks})}
        )
