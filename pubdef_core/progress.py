"""Progress as plain lines, which stay readable when several processes share a terminal or a log.

A terminal also gets one status line below them, which is redrawn every second.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

INTERVAL = 20.0
STATUS_VARIABLE = "PUBDEF_STATUS_LINE"
"""Set while a status line is shown, so that child processes erase it before they print."""
ERASE_LINE = "\x1b[K"


def say(text: str) -> None:
    if STATUS_VARIABLE in os.environ:
        text = ERASE_LINE + text
    print(text, file=sys.stderr, flush=True)


def track(items: Sequence[T], what: str) -> Iterator[T]:
    """Yield the items, and say every `INTERVAL` seconds how many are done and how long the rest will take."""
    start = time.monotonic()
    last = start
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last >= INTERVAL and done < len(items):
            left = timedelta(seconds=round((now - start) / done * (len(items) - done)))
            say(f"{what}: {done} of {len(items)}, about {left} left")
            last = now


@contextmanager
def status_line(text: Callable[[], str]) -> Iterator[None]:
    """Show `text` and the time that has passed, for as long as the block runs."""
    if not sys.stderr.isatty():
        yield
        return
    start = time.monotonic()
    ended = threading.Event()

    def draw() -> None:
        while not ended.wait(1):
            line = f"{timedelta(seconds=round(time.monotonic() - start))} {text()}"
            width = shutil.get_terminal_size().columns - 1
            print(f"{ERASE_LINE}{line[:width]}\r", end="", file=sys.stderr, flush=True)

    painter = threading.Thread(target=draw, daemon=True)
    os.environ[STATUS_VARIABLE] = "1"
    painter.start()
    try:
        yield
    finally:
        ended.set()
        painter.join()
        os.environ.pop(STATUS_VARIABLE, None)
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)
