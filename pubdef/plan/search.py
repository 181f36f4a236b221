"""How far the search for the worst case has come, as its finished checkpoints tell."""

from collections.abc import Callable
from pathlib import Path

from pubdef.study.climbing import PROGRESS, Progress, advance
from pubdef.study.ladder import Ladder
from pubdef_core.errors import PubDefError


def checkpoint_of(rung: int) -> Path:
    return Path(f"search/{rung}")


def scores_of(rung: int, defense: str) -> Path:
    return Path(f"predictions/search/{rung}/{defense}.zarr")


class Search:
    """Follows the checkpoints of a ladder. `define_from` plans the jobs that come after some progress."""

    def __init__(self, ladder: Ladder, define_from: Callable[[Progress], None]) -> None:
        self.ladder = ladder
        self.known = [advance(ladder, Progress(), {})]
        """The progress at the start, and after each checkpoint that has been read."""
        self._define_from = define_from
        define_from(self.known[0])

    def follow(self, finished: Callable[[Path], Path | None], until: int | None = None) -> None:
        """Read the checkpoints below rung `until`, or all of them, and plan the jobs that they call for.

        `finished` gives the folder of a rung's checkpoint, or None to stop there.
        """
        for position in range(len(self.ladder.rungs) + 1):
            rung = self.known[position].rung
            if rung == until:
                return
            if rung is None:
                raise PubDefError(f"The search does not reach rung {until}.")
            folder = finished(checkpoint_of(rung))
            if folder is None:
                return
            progress = Progress.model_validate_json((folder / PROGRESS).read_bytes())
            if progress.ladder != self.known[0].ladder:  # An earlier study left it.
                return
            following = position + 1
            if following == len(self.known) or self.known[following] != progress:
                self.known[following:] = [progress]
                self._define_from(progress)

    def follow_stored(self, results: Path) -> None:
        """Follow the checkpoints that a results folder already holds."""

        def stored(checkpoint: Path) -> Path | None:
            if (results / checkpoint / PROGRESS).exists():
                return results / checkpoint
            return None

        self.follow(stored)
