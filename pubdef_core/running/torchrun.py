"""One job as several processes, one for each device."""

import os
import sys
import threading
from itertools import count

from pubdef_core.errors import PubDefError

_STDIN = 0
_PARAMS = "PUBDEF_PARAMS"


def launch(processes: int, params: str) -> None:
    """Have torchrun start this script again, `processes` times, and wait for them.

    If a batch does not fit, they all start again from their checkpoint, and cut it into twice as many pieces.
    """
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main

    from pubdef_core.devices import PIECES_VARIABLE, SPLIT_AND_RESTART

    # They inherit the reading end. The writing end stays with this process, and closes however it ends.
    os.dup2(os.pipe()[0], _STDIN)
    os.environ.update({_PARAMS: params}, PYTHONSAFEPATH="1")  # Or `import train` would find our script.
    for splits in count():
        os.environ[PIECES_VARIABLE] = str(2**splits)
        try:
            main(["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}", *sys.argv])
            return
        except ChildFailedError as error:
            if all(failure.exitcode != SPLIT_AND_RESTART for failure in error.failures.values()):
                raise PubDefError("One of its processes failed; the cause is above.") from None
            print("A batch did not fit in memory. Going on with it split.", file=sys.stderr)
        except SignalException:
            raise KeyboardInterrupt from None


def params() -> str | None:
    """The rule's parameters, in a process that torchrun started."""
    return os.environ.get(_PARAMS)


def end_with_job() -> None:
    """A worker has a session of its own, so a kill would leave it on its GPU, writing under the next run."""

    def watch() -> None:
        os.read(_STDIN, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
