"""The jobs of a study, each added when something first asks for its output."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pubdef_core.plan.jobs import Cost, Job
from pubdef_core.study.data import Outline, Split
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.schema import Study

_SIZE_KEYS = ("test_size", "train_size", "validation_size", "public_size")
_SIZES_THAT_MATTER: dict[Split, tuple[str, ...]] = {
    "test": ("test_size",),
    "validation": ("validation_size",),
    "public": ("validation_size", "public_size"),
    "train": ("validation_size", "public_size", "train_size"),
}


class Plan:
    """Paths start at the study's results folder."""

    def __init__(self, study: Study, outline: Outline) -> None:
        self.study, self.outline = study, outline
        self.pixels = math.prod(outline.shape)
        self.jobs: dict[str, Job] = {}
        self.targets: dict[str, list[str]] = {}
        """Named targets and their outputs. `all` is the default run."""
        self.unavailable: dict[str, str] = {}
        """Named targets that this study cannot make, and why."""
        self.gates: dict[Path, Path] = {}
        """For a model, the check of its clean accuracy that must pass before it is used."""
        self.makers: dict[str, str] = {}
        """For a file that is one of a job's several, that job's output."""
        self.missing = [outline.missing] if outline.missing else []
        """The user's files that are absent. The study can be planned without them, and cannot run."""
        self._open: list[str] = []

    def add(
        self,
        rule: str,
        output: str,
        arguments: dict[str, Any],
        cost: Cost | None = None,
        *,
        uses: Sequence[Path] = (),
        salt: str = "",
    ) -> Path:
        """`uses` are the models whose accuracy checks come first."""
        if output not in self.jobs:
            after = tuple(self.gates[model].as_posix() for model in uses if model in self.gates)
            self.jobs[output] = Job(rule, output, arguments, cost or Cost(), after, salt)
        return Path(output)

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

    def needed(self, outputs: Sequence[str]) -> list[Job]:
        """The jobs that lead to `outputs`."""
        found: dict[str, Job] = {}
        stack = list(outputs)
        while stack:
            path = stack.pop()
            if (output := self.makers.get(path, path)) not in found:
                found[output] = job = self.jobs[output]
                stack += [*job.inputs, *job.after]
        return list(found.values())

    def _data(self, sizes: tuple[str, ...]) -> Any:
        """The `data` section without the keys that this job does not depend on."""
        spec = self.study.data
        unused = [key for key in (*_SIZE_KEYS, "flip") if key not in sizes]
        return spec.model_copy(update={key: type(spec).model_fields[key].default for key in unused})

    def task(self) -> Path:
        return self.add("describe_data", "data/task", {"spec": self._data(())}, salt=self.outline.signature)

    def images(self, split: Split, key: str = "data") -> Path:
        if (output := f"data/{split}.zarr") in self.jobs:
            return Path(output)
        if not self.outline.sizes[split]:
            raise KeyProblem(
                key,
                "this needs training images, and the data has test images only. "
                "It can audit, and cannot train.",
            )
        arguments = {"spec": self._data(_SIZES_THAT_MATTER[split]), "split": split, "task": self.task()}
        cost = Cost(disk=0.9 * self.outline.sizes[split] * self.pixels)
        return self.add("prepare_data", output, arguments, cost, salt=self.outline.signature)
