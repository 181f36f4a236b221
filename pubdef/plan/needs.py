"""What a run needs that no job makes: the user's files, and optional packages."""

from pathlib import Path

from pubdef.inputs.models.extras import MissingPackageError, require_packages
from pubdef.plan.plan import Plan
from pubdef_core.attacks.settings import require_autoattack
from pubdef_core.errors import PubDefError


def unmet_needs(plan: Plan, results: Path | None = None) -> list[str]:
    """Return a sentence for each need that is not met. A model that `results` holds needs no package."""
    by_command: dict[str, str] = {}  # One command may install what a dozen models lack.
    for path, job in plan.made_by("fetch_model").items():
        if results is None or not (results / path).exists():
            try:
                require_packages([job["spec"]])
            except MissingPackageError as error:
                by_command.setdefault(error.command, str(error))
    needs = [*dict.fromkeys(plan.missing), *by_command.values()]

    methods = {job["request"].attack.method for job in plan.made_by("generate_attack").values()}
    if "autoattack" in methods:
        try:
            require_autoattack()
        except PubDefError as error:
            needs.append(str(error))
    return needs
