"""One job as several processes, one for each device."""

import os
import pickle
import sys
import threading
from itertools import count
from pathlib import Path

from pubdef.credentials import scrub
from pubdef.plan.job import Job
from pubdef.run.scripts import call_script
from pubdef_core.errors import PubDefError

_STDIN = 0
_JOB = "PUBDEF_JOB"


def launch(job: Job, output: Path) -> None:
    """Have torchrun start this module once for each device, and wait.

    If a batch does not fit, they all start again from their checkpoint, and cut it into twice as many pieces.
    """
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main

    from pubdef_core.devices import PIECES_VARIABLE, SPLIT_AND_RESTART

    # They inherit the reading end. The writing end stays with this process, and closes however it ends.
    os.dup2(os.pipe()[0], _STDIN)
    os.environ[_JOB] = pickle.dumps((job, output)).hex()
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={job.cost.devices}"]
    for splits in count():
        os.environ[PIECES_VARIABLE] = str(2**splits)
        try:
            main([*options, "-m", __name__])
            return
        except ChildFailedError as error:
            if all(failure.exitcode != SPLIT_AND_RESTART for failure in error.failures.values()):
                raise PubDefError("One of its processes failed; the cause is above.") from None
            print("A batch did not fit in memory. Going on with it split.", file=sys.stderr)
        except SignalException:
            raise KeyboardInterrupt from None


def _end_with_job() -> None:
    """Exit once the job's process has ended.

    Each of torchrun's processes has a session of its own, so a kill would otherwise leave it running.
    """
    os.read(_STDIN, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_job, daemon=True).start()
    try:
        call_script(*pickle.loads(bytes.fromhex(os.environ[_JOB])))
    except PubDefError as problem:
        sys.exit(scrub(f"Error: {problem}"))
