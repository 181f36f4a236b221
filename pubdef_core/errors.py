"""Errors that a user can put right, and the messages that several of them share."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class PubDefError(ValueError):
    """A mistake in the input. Its message names the key or file at fault, and says what to do.

    `keys` are the settings that the message names, so that a command can tell its user their options.
    """

    def __init__(self, message: str, *, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.keys = list(keys)


class DamagedArtifactError(PubDefError):
    """A stored result no longer holds what was written."""

    def __init__(self, artifact: Path, problem: str) -> None:
        super().__init__(f"{artifact} is damaged: {problem}. Delete it and run again to rebuild it.")


def keys_behind(error: BaseException | None) -> list[str]:
    """List the `keys` of an error, and of the errors that it was raised from."""
    keys = []
    while error:
        if isinstance(error, PubDefError):
            keys += error.keys
        error = error.__cause__ or error.__context__
    return keys


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return the sentence that follows "unknown X": a near match, else the choices."""
    choices = list(choices)
    near = get_close_matches(str(word).lower(), choices, n=1)
    if near:
        return f"Did you mean '{near[0]}'?"
    if not choices:
        return "There are none."
    return f"Choose from: {', '.join(choices)}."


def check_format(artifact: Path, found: object, supported: int) -> None:
    """Refuse an artifact that a later release wrote."""
    if not isinstance(found, int):
        raise PubDefError(f"{artifact} has no format version, so PubDef did not write it.")
    if found > supported:
        raise PubDefError(
            f"{artifact} has format version {found}, and this PubDef reads up to {supported}. Upgrade PubDef."
        )


_CAUSES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def no_room(error: BaseException | str, what: str) -> str | None:
    """If `error` means that there was no room to write `what`, return a message that says so."""
    # By its text, since safetensors and torch wrap the system's error in their own.
    for cause in _CAUSES:
        if cause in str(error):
            return f"no room to write {what} ({cause}). Free some space and run again; finished work is kept."
    return None
