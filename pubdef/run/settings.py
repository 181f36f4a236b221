"""`config.yaml` and `--config`: where and how a study runs. None of it changes what is computed."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from pubdef.study.loading import find_study
from pubdef.study.threshold import check_threshold
from pubdef_core.settings import Count, Section, Text

STUDY_VARIABLE = "PUBDEF_STUDY"
RESULTS_VARIABLE = "PUBDEF_RESULTS"
"""The study's file and its own results folder, as `pubdef run` and a cluster's nodes are given them."""


def _auto_as_none(value: object) -> object:
    if value == "auto":
        return None
    return value


class Settings(Section):
    study: Text = "demo"
    results: Text = "results"
    device: Literal["study", "auto", "cpu", "cuda"] = "study"
    jobs_per_gpu: Annotated[Count | None, BeforeValidator(_auto_as_none)] = None
    max_runtime: Count = 24 * 60
    """The most minutes that a job asks of a cluster. One that needs more goes on in its next attempt."""
    gpu_partition: Text | None = None
    cpu_partition: Text | None = None
    """Slurm's partitions for the jobs that ask for a GPU, and for the others."""
    fail_below: Annotated[float, AfterValidator(check_threshold)] | None = None
    judged: Text | None = None
    """The one defense that `fail_below` applies to. By default it applies to each."""
    work_ahead: bool = True
    """Start jobs from a process that has imported torch already."""


def locate(study: str, results: str) -> tuple[Path, Path]:
    """Return the study's file, and the folder of its results."""
    file = find_study(study, Path.cwd())
    return file, (Path(results).expanduser() / file.stem).resolve()
