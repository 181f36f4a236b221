"""Keeps other commands out of a results folder, from before a study is written until its verdict is read."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from pubdef.run.results_folder import lock


class Claim:
    """A context that locks a results folder until it ends.

    A folder that exists is locked on entry. A new one is locked only by `take`, since locking creates it,
    and a mistake in the options should leave no folder behind.
    """

    def __init__(self, results: Path) -> None:
        self.results = results
        self.is_held = False
        self._locks = ExitStack()

    def take(self) -> None:
        """Lock the folder, unless this claim holds it already."""
        if self.is_held:
            return
        with ExitStack() as locks:
            locks.enter_context(lock(self.results, "command"))
            with lock(self.results, "run"):  # Plain Snakemake takes only this one, so see that it is free.
                self._locks = locks.pop_all()
        self.is_held = True

    def __enter__(self) -> Self:
        if self.results.exists():
            self.take()
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()
