"""A `python` that starts at once, because it is forked from a server that has imported the libraries.

Importing Snakemake and torch takes several times as long as a toy study's jobs do. This Python runs the same
command, with the same arguments, folder, variables and open files, and ends with the same status.

It differs from a new one in two ways, and a test that depends on either launches with `cold=True`.
It is no descendant of its caller, and a signal kills it with all that it has started.
It has imported this checkout's code before it reads PYTHONPATH and `sitecustomize.py`.
"""

import atexit
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

COLD_PYTHON = sys.executable
HERE = Path(__file__).parent


@cache
def python() -> str:
    """The path of the warm Python. The first call starts its server, which ends with this process."""
    if sys.platform != "linux":  # Elsewhere it is not safe to fork after these imports.
        return COLD_PYTHON
    folder = tempfile.TemporaryDirectory(prefix="warm-")
    atexit.register(folder.cleanup)
    address = str(Path(folder.name, "socket"))
    executable = Path(folder.name, "python")
    client = shlex.join([COLD_PYTHON, "-I", "-S", str(HERE / "client.py"), address])
    executable.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    executable.chmod(0o700)

    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [COLD_PYTHON, "-P", HERE / "server.py", str(listener.fileno()), executable],
            env=os.environ | {"PYTHONPATH": str(HERE.parents[1]), "CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    atexit.register(server.communicate)
    return str(executable)
