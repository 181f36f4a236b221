"""A study with its references resolved: what each path in the results stands for."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pubdef_core.plan.definitions import Assembly, Model, Scoring, Store
from pubdef_core.study.data import Outline, Split
from pubdef_core.study.limits import JobCount
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.schema import Study

NOISE_DRAWS = 10
"""About how many noisy networks scoring and PGD run at the least."""


class Plan:
    """Paths start at the study's results folder."""

    def __init__(self, study: Study, outline: Outline) -> None:
        self.study, self.outline, self.size = study, outline, JobCount(study)
        self.pixels = math.prod(outline.shape)
        self.models: dict[Path, Model] = {}
        self.stores: dict[Path, Store] = {}
        self.scorings: dict[Path, Scoring] = {}
        self.checks: dict[Path, list[Path]] = {}
        """For a model, the checks of clean accuracy that must pass before it is tested."""
        self.missing = [outline.missing] if outline.missing else []
        """The user's files that are absent. The study can be planned without them, and cannot run."""
        self._open: list[str] = []

    def define(self, path: str, model: Model, built_from: Iterable[Path] = ()) -> Path:
        self.models[Path(path)] = model
        self.checks[Path(path)] = list(dict.fromkeys(c for part in built_from for c in self.checks[part]))
        return Path(path)

    def networks(self, path: Path) -> int:
        """How many networks one image passes through."""
        if not isinstance(model := self.models[path], Assembly):
            return 1
        noisy = model.policy and model.policy.weight_noise
        return max(len(model.members or model.models), NOISE_DRAWS if noisy else 1)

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

    def images(self, split: Split, key: str = "data") -> Path:
        if not self.outline.sizes[split]:
            problem = "this needs training images, and the data has test images only."
            raise KeyProblem(key, f"{problem} It can audit, and cannot train.")
        return Path(f"data/{split}.zarr")
