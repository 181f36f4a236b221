"""One job of a study. The rules, `pubdef plan` and `audit` all read this record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pubdef.study.identity import identity, resolved
from pubdef_core.provenance import digest

REVISIONS = {"check_model": 3}
"""By script, where it is above 1. Raise one when a change to the code alters that script's results."""
STORED_NAMES = {"spec": "identity", "config": "course", "configs": "courses"}
"""How the fingerprints of stored results spell these settings."""
REPORTS = ("tabulate", "write_game", "write_page", "paper_result")
"""The scripts that show figures."""


def paths_in(value: Any) -> Iterator[Path]:
    """The artifacts that a value names. Their paths are relative, and a user's are absolute."""
    if isinstance(value, Path) and not value.is_absolute():
        yield value
    elif isinstance(value, BaseModel | Mapping):
        for item in dict(value).values():
            yield from paths_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from paths_in(item)


@dataclass(frozen=True)
class Cost:
    """Estimates, for `pubdef plan` and for what a rule asks of a cluster."""

    passes: float = 0
    """Forward and backward passes of one image through one network. A forward pass alone counts a third."""
    disk: float = 0
    """Bytes, after compression."""
    devices: int = 0
    """How many it can use. 0 means that it needs none."""
    network_size: float = 1
    """Against the small built-in networks."""
    files: float = 0
    """Of the data in its output. Folders and hard links count too."""
    read: float = 0
    """Bytes of perturbations that it reads, where that takes much of its time."""


@dataclass(frozen=True)
class Job:
    """Its script is passed its inputs, settings and extras by name, and `job[name]` reads any of them."""

    script: str
    """A file in `workflow_scripts`, and the function in it."""
    inputs: Mapping[str, Any]
    """The artifacts that it reads: paths, or settings that hold paths."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """With the inputs' content, they decide its result."""
    cost: Cost = Cost()
    checks: Sequence[Path] = ()
    """Checks of clean accuracy that must pass before it starts. They have no say in its result."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What decides no result, or counts through a setting, such as where a user's files lie."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.inputs, **self.settings, **self.extras}

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def reads(self) -> list[Path]:
        return list(paths_in(self.inputs))

    @property
    def waits_for_search(self) -> bool:
        """Whether the rungs below `extras["rung"]` decide what it reads. None stands for all of them."""
        return "rung" in self.extras

    @property
    def writes_folder(self) -> bool:
        """Otherwise it writes plain files, and answers for replacing each whole."""
        return self.script == "paper_result" or self.script not in REPORTS

    def recipe(self) -> list[Any]:
        """Its settings as JSON, with their defaults and a user's files named by content, and its revision."""
        named = resolved(identity(self.settings)).items()
        return [
            *({STORED_NAMES.get(name, name): value} for name, value in named),
            REVISIONS.get(self.script, 1),
        ]

    def settings_file(self, output: Path) -> Path:
        """Other settings, or other inputs, give it another name."""
        name = digest(self.recipe(), list(map(str, self.reads)))[:16]
        return Path("settings", output, f"{name}.json")
