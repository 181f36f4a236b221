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
    """Save an ensemble of `models`, or of the numbered `members` of the one model given.

    With no `policy` there is just one model, which is copied.
    """
    if members is not None:
        available = member_folders(models[0])
        if max(members) >= len(available):
            raise PubDefError(
                f"{models[0]} has {len(available)} members, so there is no member {max(members)}."
            )
        models = [available[number] for number in members]
    if policy is None:
        link_tree(models[0], folder)
        return
    against = set()
    for model in models:
        for source, attack in read_card(model)["provenance"].get("against", []):
            against.add((source, attack))
    save_ensemble(models, policy, folder, {"against": sorted(against)})
