"""What a run needs that no job makes: the user's files, and optional packages."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pubdef.inputs.models.extras import require_packages
from pubdef.plan.plan import Plan
from pubdef_core.attacks.settings import require_autoattack
from pubdef_core.errors import PubDefError


def unmet_needs(plan: Plan, results: Path | None = None) -> list[str]:
    """A sentence for each. A model that is stored in `results` needs no download."""
    checks: list[Callable[[], None]] = []
    for path, job in plan.made_by("fetch_model").items():
        if results is None or not (results / path).exists():
            checks.append(partial(require_packages, [job["spec"]]))
    attacks = (job["request"].attack for job in plan.made_by("generate_attack").values())
    if any(attack.method == "autoattack" for attack in attacks):
        checks.append(require_autoattack)

    by_remedy: dict[str, str] = {}
    for check in checks:
        try:
            check()
        except PubDefError as error:
            # One command may install what a dozen models lack.
            by_remedy.setdefault(str(error).rpartition("Run: ")[2], str(error))
    return [*dict.fromkeys(plan.missing), *by_remedy.values()]
