"""What a run tells its jobs besides their rules' inputs and parameters. None of it changes a result."""

import os
from pathlib import Path

from pubdef_core.provenance import digest
from pubdef_core.study.base import Section

PRIVATE = Path(".pubdef")
"""In the results: locks, markers and kept predictions. It can be deleted between runs."""


class Context(Section):
    study: str
    """A digest of the whole study."""
    origin: list[str]
    """The names by which the study's file is known."""
    records: str
    """Identifies the `.snakemake` folder that keeps this run's records."""
    device: str
    jobs_per_gpu: int
    session: int
    """Snakemake's. A job in another session was started by a cluster, which deals out the GPUs itself."""
    forced: list[str]
    """The rules and outputs that must be computed anew. `*` stands for all."""
    functions: dict[str, str]
    """Where a user's attacks and losses lie. Parameters name them by their content."""
    started: str | None = None
    """Tells this run from a later one, once it has begun to run jobs."""

    @staticmethod
    def _variable(results: Path) -> str:
        """A workflow may import this one several times, each with results of its own."""
        return f"PUBDEF_RUN_{digest(str(results.resolve()))[:12]}"

    def export(self, results: Path) -> None:
        os.environ[self._variable(results)] = self.model_dump_json()

    @classmethod
    def inherited(cls, results: Path) -> "Context | None":
        text = os.environ.get(cls._variable(results))
        return cls.model_validate_json(text) if text else None
