"""A study with its references resolved: the job behind each path in the results."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pubdef.inputs.data.settings import DatasetInfo, Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.job import Job, paths_in
from pubdef.study.limits import JobCount
from pubdef.study.schema import Study
from pubdef_core.validation import KeyProblem

if TYPE_CHECKING:
    from pubdef.plan.search import Search

TASK = Path("data/task")
NOISE_DRAWS = 10
"""About how many noisy networks scoring and PGD run at the least."""


class Plan:
    """Paths start at the study's results folder."""

    def __init__(self, study: Study, dataset: DatasetInfo) -> None:
        self.study, self.dataset, self.size = study, dataset, JobCount(study)
        self.pixels = math.prod(dataset.shape)
        self.sizes: dict[str, int] = {**dataset.sizes}  # type: ignore[dict-item]
        self.attacker_split: Split = "public" if dataset.sizes["public"] else "train"
        self.jobs: dict[Path, Job] = {}
        """By output."""
        self.search: Search | None = None
        """None where the study is just its grid."""
        self.checks: dict[Path, list[Path]] = {}
        """For a model, the checks of clean accuracy that must pass before it is tested."""
        self.missing = [dataset.missing] if dataset.missing else []
        """The user's files that are absent. The study can be planned without them, and cannot run."""
        self._open: list[str] = []

    def define(self, path: str, job: Job, built_from: Iterable[Path] = ()) -> Path:
        """A model must pass the checks of the models that it is `built_from`."""
        self.jobs[Path(path)] = job
        self.checks[Path(path)] = list(dict.fromkeys(c for part in built_from for c in self.checks[part]))
        return Path(path)

    def made_by(self, *scripts: str) -> dict[Path, Job]:
        return {path: job for path, job in self.jobs.items() if job.script in scripts}

    def needed_for(self, targets: Iterable[Path]) -> dict[Path, Job]:
        """Their jobs and all that those wait for, each after its inputs."""
        found: dict[Path, Job] = {}

        def visit(path: Path) -> None:
            if path not in found:
                job = self.jobs[path]
                for needed in (*job.checks, *paths_in(job.extras.get("after")), *job.reads):
                    visit(needed)
                found[path] = job

        for target in targets:
            visit(target)
        return found

    def spec(self, path: Path) -> ModelSpec | None:
        """The keys of a ready-made model."""
        return self.jobs[path]["spec"] if self.jobs[path].script == "fetch_model" else None

    def answers_only(self, path: Path) -> bool:
        spec = self.spec(path)
        return bool(spec and spec.answers_only)

    def devices(self, path: Path) -> int:
        """How many GPUs a job can use to run this model. ONNX Runtime is given the CPU alone."""
        spec = self.spec(path)
        return 0 if spec and spec.file and spec.answers_only else 1

    def is_function(self, path: Path) -> bool:
        """Whether it is behind a `predict` function, and so may have changed since it was last asked."""
        spec = self.spec(path)
        return bool(spec and spec.predict)

    def with_gradient(self, path: Path, key: str) -> Path:
        if self.answers_only(path):
            problem = "an ONNX file or a 'predict' function gives only answers, so it can only be a target."
            raise KeyProblem(key, f"{problem} Name the torch network that it was made from.")
        return path

    def needs_file(self, key: str, file: Path) -> None:
        if not file.exists():
            self.missing.append(f"'{key}' names {file}, and there is no such file.")

    def networks(self, path: Path | list[Path]) -> int:
        """How many networks one image passes through. The models of a list take turns."""
        if isinstance(path, list):
            return max(map(self.networks, path))
        job = self.jobs[path]
        if job.script != "assemble":
            return 1
        noisy = job["policy"] and job["policy"].weight_noise
        return max(len(job["members"] or job["models"]), NOISE_DRAWS if noisy else 1)

    @contextmanager
    def resolving(self, key: str) -> Iterator[None]:
        """Catches entries of the study that refer to one another in a circle."""
        if key in self._open:
            circle = self._open[self._open.index(key) :]
            raise KeyProblem(key, f"it depends on itself, through {' → '.join(circle)}.")
        self._open.append(key)
        try:
            yield
        finally:
            self._open.pop()

    def images(self, split: str, key: str = "data") -> Path:
        if split == "public" and not self.sizes[split]:
            raise KeyProblem(key, "this needs public images. Set some aside with data.public_size.")
        if not self.sizes[split]:
            problem = "this needs training images, and the data has test images only."
            raise KeyProblem(key, f"{problem} Add some, or split these with data.test_share.")
        return Path(f"data/{split}.zarr")
