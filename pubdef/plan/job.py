"""One job of a study. The rules, `pubdef plan` and `audit` all read this record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pubdef.study.identity import identity, resolved
from pubdef_core.provenance import digest

REVISIONS = {"check_model": 3, "climb": 2}
"""Each script's revision, unless it is 1. Raise it when a change to the code alters the script's results."""
STORED_NAMES = {"spec": "identity", "config": "course", "configs": "courses"}
"""How the fingerprints of stored results spell these settings."""
REPORTS = ("tabulate", "write_game", "write_page", "paper_result")
"""The scripts that write tables, plots and the page."""


def paths_in(value: Any) -> Iterator[Path]:
    """Yield the artifacts that a value names at any depth. Their paths are relative, unlike a user's."""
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
    """Estimates of a job's work, for `pubdef plan` and for what a rule asks of a cluster."""

    passes: float = 0
    """Forward and backward passes of one image through one network. A forward pass alone counts a third."""
    disk: float = 0
    """Bytes that it writes, after compression."""
    devices: int = 0
    """How many GPUs it can use. 0 means that it needs none."""
    network_size: float = 1
    """How many times as much a pass costs as in the small built-in networks."""
    files: float = 0
    """How many files its output has. Folders and hard links count too."""
    read: float = 0
    """Bytes of perturbations that it reads, where that takes much of its time."""


@dataclass(frozen=True)
class Job:
    """A script and its arguments. The script gets the inputs, settings and extras that its function names.

    `job[name]` reads any of them.
    """

    script: str
    """A file in `workflow_scripts`, and the function in it."""
    inputs: Mapping[str, Any]
    """The artifacts that it reads: paths, or settings that hold paths."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that decide its result, together with the inputs' content."""
    cost: Cost = Cost()
    checks: Sequence[Path] = ()
    """Checks of clean accuracy that must pass before it starts. They have no say in its result."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Arguments that stay out of the fingerprint, such as the place of a file whose content is a setting."""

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
        """Whether the rungs below `extras["rung"]` decide its inputs. There, None means all rungs."""
        return "rung" in self.extras

    @property
    def writes_folder(self) -> bool:
        """Whether its output is a folder. Otherwise its script replaces plain files, each as a whole."""
        return self.script == "paper_result" or self.script not in REPORTS

    def recipe(self) -> list[Any]:
        """Return its settings as JSON, with files named by their content, and then its revision."""
        settings = resolved(identity(self.settings))
        named = [{STORED_NAMES.get(name, name): value} for name, value in settings.items()]
        return [*named, REVISIONS.get(self.script, 1)]

    def settings_file(self, output: Path) -> Path:
        """Return its settings file, whose name changes with its settings and its inputs' paths."""
        name = digest(self.recipe(), list(map(str, self.reads)))[:16]
        return Path("settings", output, f"{name}.json")
