"""A full disk, in whatever form a library reports it."""

import errno
import os

_CAUSES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def no_room(error: BaseException | str, what: str) -> str | None:
    """The message for `error` if it means that `what` could not be written."""
    # By its text, since safetensors and torch wrap the system's error in their own.
    for cause in _CAUSES:
        if cause in str(error):
            return f"no room to write {what} ({cause}). Free some space and run again; finished work is kept."
    return None
