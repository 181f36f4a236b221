"""A study with its references resolved: what each path in the results stands for."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pubdef_core.plan.definitions import Assembly, Download, Import, Model, Scoring, Store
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
        self.sizes: dict[str, int] = {**outline.sizes}  # type: ignore[dict-item]
        """Of each split, and of each heat of a race."""
        self.attacker_split: Split = "public" if outline.sizes["public"] else "train"
        self.models: dict[Path, Model] = {}
        self.stores: dict[Path, Store] = {}
        self.imports: dict[Path, Import] = {}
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

    def answers_only(self, path: Path) -> bool:
        return isinstance(model := self.models[path], Download) and model.spec.answers_only

    def is_function(self, path: Path) -> bool:
        """Whether it is behind a `predict` function, and so may have changed since it was last asked."""
        return isinstance(model := self.models[path], Download) and bool(model.spec.predict)

    def with_gradient(self, path: Path, key: str) -> Path:
        if self.answers_only(path):
            problem = "an ONNX file or a 'predict' function gives only answers, so it can only be a target."
            raise KeyProblem(key, f"{problem} Name the torch network that it was made from.")
        return path

    def needs_file(self, key: str, file: Path) -> None:
        self.missing += [f"'{key}' names {file}, and there is no such file."] * (not file.exists())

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

    def images(self, split: str, key: str = "data") -> Path:
        if split == "public" and not self.sizes[split]:
            raise KeyProblem(key, "this needs public images. Set some aside with data.public_size.")
        if not self.sizes[split]:
            problem = "this needs training images, and the data has test images only."
            raise KeyProblem(key, f"{problem} Add some, or split these with data.test_share.")
        return Path(f"data/{split}.zarr")
