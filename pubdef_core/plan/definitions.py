"""How a study defines each model, store and set of predictions. The rules name their inputs from these."""

from dataclasses import dataclass, field
from pathlib import Path

from pubdef_core.models.card import Policy
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.defenses import PubDef
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.requests import Cell, Request, TrainingRun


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


@dataclass(frozen=True)
class Download:
    spec: ModelSpec
    identity: ModelSpec
    """`spec` with a user's files named by their content."""
    cost: Cost = Cost(disk=2e8)


@dataclass(frozen=True)
class Training:
    course: TrainingRun
    cost: Cost


@dataclass(frozen=True)
class TunedTwin:
    courses: dict[str, TrainingRun]
    """By the label of the original's candidate."""
    original: Path
    cost: Cost


@dataclass(frozen=True)
class Fitting:
    backbone: Path
    images: Path
    folds: bool
    cost: Cost


@dataclass(frozen=True)
class Assembly:
    models: list[Path]
    policy: Policy | None
    members: list[int] | None


@dataclass(frozen=True)
class Choice:
    candidates: list[tuple[str, Path, Path]]
    """Each is a label, a model and its predictions on validation images."""
    notes: list[Path]


@dataclass(frozen=True)
class Response:
    model: Path
    predictions: Path
    swap: bool
    recipe: PubDef
    models: dict[str, Path]
    attacks: dict[str, AttackSpec]
    template: Request
    first: bool
    cost: Cost


@dataclass(frozen=True)
class Retraining:
    model: Path
    response: Path
    cost: Cost


Model = Download | Training | TunedTwin | Fitting | Assembly | Choice | Response | Retraining


@dataclass(frozen=True)
class Store:
    request: Request
    model: Path
    images: Path
    parts: list[Path]
    """For a blend, the stores that it combines."""
    checks: list[Path]
    cost: Cost
    """Of one job: the whole store, or each of its shards."""
    path: Path
    pieces: int

    @property
    def white_box(self) -> bool:
        return self.path.parts[1] == "white-box"

    @property
    def shards(self) -> list[Path]:
        return [Path("shards", self.path, str(k)) for k in range(self.pieces)] if self.pieces > 1 else []


@dataclass(frozen=True)
class Scoring:
    model: Path
    images: Path
    cells: list[Cell]
    seed: int
    limit: int | None
    checks: list[Path]
    cost: Cost
    shortlist: Path | None = None
    """Names the raced cells that get this far."""
    heats: list[Path] = field(default_factory=list)
    """The model's predictions in the race."""


@dataclass(frozen=True)
class Import:
    origin: Path
    content: str
    request: Request
