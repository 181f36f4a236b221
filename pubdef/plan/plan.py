"""The table of a study's jobs, which the other modules of this package fill."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pubdef.inputs.data.settings import DatasetInfo, Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.job import Job, paths_in
from pubdef.plan.search import Search
from pubdef.study.limits import JobCount
from pubdef.study.schema import Study
from pubdef_core.attacks.request import TRAINING_SPLITS
from pubdef_core.validation import KeyProblem

TASK = Path("data/task")
NOISE_DRAWS = 10
"""About how many networks an image passes through, at the least, in a model with noise on its weights."""

DefineModel = Callable[["Plan", str, str], Path]
"""Defines the jobs of the source or defense with this name, at this output. Returns the model's path."""


class Plan:
    """The job behind each output of a study. Paths start at the study's results folder.

    A study's entries refer to one another: a defense trains on attacks from a source, which may start from
    another defense. So any module can ask for a model by name, through `source` and `defense`, and the two
    functions that the plan is given define it on the first request.

    A `key` is a place in the study, such as `defenses.mine.init`, for an error message to name.
    """

    def __init__(
        self, study: Study, dataset: DatasetInfo, define_source: DefineModel, define_defense: DefineModel
    ) -> None:
        self.study = study
        self.dataset = dataset
        self.job_count = JobCount(study)
        self.pixels = math.prod(dataset.shape)
        self.sizes = {str(split): size for split, size in dataset.sizes.items()}
        self.jobs: dict[Path, Job] = {}
        """Each job, by its output."""
        self.search: Search | None = None
        """None if the study simply runs its whole grid."""
        self.checks: dict[Path, list[Path]] = {}
        """For each model, the checks of clean accuracy that must pass before it is tested."""
        self.missing: list[str] = []
        """A sentence for each file of the user's that is absent. Such a study can be planned, but not run."""
        if dataset.missing:
            self.missing.append(dataset.missing)
        self._define_source = define_source
        self._define_defense = define_defense
        self._keys_being_resolved: list[str] = []

    def source(self, name: str, key: str = "sources") -> Path:
        """Return the path of a source's model, and define its jobs if they are new."""
        self.study.require("sources", name, key)
        output = f"models/{name}"
        if Path(output) in self.jobs:
            return Path(output)
        return self._define_source(self, name, output)

    def defense(self, name: str, key: str = "defenses") -> Path:
        """Return the path of a defense's model, and define its jobs if they are new."""
        self.study.require("defenses", name, key)
        output = f"defenses/{name}"
        if Path(output) in self.jobs:
            return Path(output)
        return self._define_defense(self, name, output)

    def define(self, output: str, job: Job, built_from: Iterable[Path] = ()) -> Path:
        """Add a job that makes a model. The model inherits the checks of those that it is `built_from`."""
        path = Path(output)
        self.jobs[path] = job
        self.checks[path] = self.checks_before(built_from, "test")
        return path

    @contextmanager
    def resolving(self, key: str) -> Iterator[None]:
        """Mark an entry of the study as being defined, so that a circle of references raises an error."""
        stack = self._keys_being_resolved
        if key in stack:
            circle = stack[stack.index(key) :]
            raise KeyProblem(key, f"it depends on itself, through {' → '.join(circle)}.")
        stack.append(key)
        try:
            yield
        finally:
            stack.pop()

    def needs_file(self, key: str, file: Path) -> None:
        """Note a file of the user's as missing, unless it exists."""
        if not file.exists():
            self.missing.append(f"'{key}' names {file}, and there is no such file.")

    def needs_function(self, key: str, name: str) -> None:
        """Do the same for the file of `FILE.py:FUNCTION`."""
        self.needs_file(key, Path(name.rpartition(":")[0]))

    def made_by(self, *scripts: str) -> dict[Path, Job]:
        """Return the jobs that run one of these scripts."""
        return {path: job for path, job in self.jobs.items() if job.script in scripts}

    def needed_for(self, targets: Iterable[Path]) -> dict[Path, Job]:
        """Return the targets' jobs and all that those wait for, each after its inputs."""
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

    @property
    def attacker_split(self) -> Split:
        """The images that the attacker trains on: the public ones, or else the defender's."""
        if self.sizes["public"]:
            return "public"
        return "train"

    def images(self, split: str, key: str = "data") -> Path:
        """Return the store of a split, which must not be empty."""
        if self.sizes[split]:
            return Path(f"data/{split}.zarr")
        if split == "public":
            raise KeyProblem(key, "this needs public images. Set some aside with data.public_size.")
        problem = "this needs training images, and the data has test images only."
        raise KeyProblem(key, f"{problem} Add some, or split these with data.test_share.")

    def checks_before(self, models: Iterable[Path], split: str) -> list[Path]:
        """Return the checks that must pass before these models run on a split.

        A check looks at test images, so nothing on the way to a trained model may wait for one.
        """
        if split in (*TRAINING_SPLITS, "validation"):
            return []
        return list(dict.fromkeys(check for model in models for check in self.checks[model]))

    def spec(self, model: Path) -> ModelSpec | None:
        """Return the keys of a ready-made model, or None for one that is made here."""
        job = self.jobs[model]
        if job.script != "fetch_model":
            return None
        return job["spec"]

    def answers_only(self, model: Path) -> bool:
        """Whether the model gives answers but no gradients."""
        spec = self.spec(model)
        return bool(spec and spec.answers_only)

    def is_function(self, model: Path) -> bool:
        """Whether it is behind a `predict` function, and so may have changed since it was last asked."""
        spec = self.spec(model)
        return bool(spec and spec.predict)

    def with_gradient(self, model: Path, key: str) -> Path:
        """Return the model, or raise an error if it has no gradients."""
        if self.answers_only(model):
            problem = "an ONNX file or a 'predict' function gives only answers, so it can only be a target."
            raise KeyProblem(key, f"{problem} Name the torch network that it was made from.")
        return model

    def devices(self, model: Path) -> int:
        """Count the GPUs that a job can use to run this model."""
        spec = self.spec(model)
        if spec and spec.file and spec.answers_only:
            return 0  # ONNX Runtime is given the CPU alone.
        return 1

    def networks(self, model: Path | list[Path]) -> int:
        """Count the networks that one image passes through. The models of a list take turns."""
        if isinstance(model, list):
            return max(map(self.networks, model))
        job = self.jobs[model]
        if job.script != "assemble":
            return 1
        members = len(job["members"] or job["models"])
        if job["policy"] and job["policy"].weight_noise:
            return max(members, NOISE_DRAWS)
        return members
