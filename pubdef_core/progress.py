"""Progress as plain lines, which stay readable when several jobs share a terminal or a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
INTERVAL = 20.0


def track(items: Sequence[T], what: str) -> Iterator[T]:
    start = last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last >= INTERVAL and done < len(items):
            left = timedelta(seconds=round((now - start) / done * (len(items) - done)))
            print(f"{what}: {done} of {len(items)}, about {left} left", file=sys.stderr, flush=True)
            last = now
