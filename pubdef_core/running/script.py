"""What each file in `workflow_scripts` calls, and the process that spares small jobs their imports.

Importing torch takes longer than a small job does. So a run on Linux keeps one process that has imported what
its jobs need, and a script hands its streams and its environment to a fork of that process.
"""

import json
import os
import secrets
import select
import socket
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

SERVER_VARIABLE = "PUBDEF_SERVER"
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _address() -> str:
    """An abstract socket. A job that a cluster started has another session, and does not find it."""
    return f"\0pubdef-{os.environ[SERVER_VARIABLE]}-{os.getsid(0)}"


def _is_own(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _run_here(function: str, folder: bool) -> int:
    from pubdef_core.running.job import main

    try:
        return main(function, folder)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def run(function: str, *, folder: bool = True) -> NoReturn:
    """Make a rule's output with `function`, given as "module:name".

    It is passed the folder to fill, then the rule's inputs and parameters by name. A function that writes
    plain files (`folder=False`) is passed their common path, and answers for replacing each whole.
    """
    if (
        SERVER_VARIABLE in os.environ
        and os.environ.get("OMP_NUM_THREADS") == "1"
        and "RANK" not in os.environ
    ):
        with socket.socket(socket.AF_UNIX) as server:
            if server.connect_ex(_address()) == 0 and _is_own(server):
                socket.send_fds(server, [b"\0"], [0, 1, 2])
                request = [function, folder, sys.argv, str(Path.cwd()), {**os.environ}]
                server.sendall(json.dumps(request).encode() + b"\n")
                with suppress(KeyboardInterrupt):
                    sys.exit(
                        status[0] if (status := server.recv(1)) else "The job was killed. Was memory short?"
                    )
                sys.exit(130)
    os._exit(_run_here(function, folder))  # Unloading torch takes half a second, and everything is on disk.


def start_server(hubs: Iterable[str]) -> subprocess.Popen[bytes]:
    """It ends with this process, which holds the other end of its standard input."""
    os.environ[SERVER_VARIABLE] = secrets.token_hex(16)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_address())
        listener.listen(socket.SOMAXCONN)
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *hubs]
        environment = os.environ | dict.fromkeys(_THREADS, "1")
        return subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=environment)


def _fork(listener: socket.socket, script: socket.socket) -> None:
    from pubdef_core.running.job import load

    streams = socket.recv_fds(script, 1, 3)[1]
    try:
        function, folder, arguments, directory, environment = json.loads(script.makefile("rb").readline())
        with suppress(Exception):  # The job meets the same fault, and reports it.
            load(function)
            for hub in sys.argv[2:] if "torch" in sys.modules else ():
                load(f"pubdef_core.models.hubs.{hub}")
            if "train" in function:
                load("torch._dynamo:config")  # An optimiser imports it.
        if os.fork():
            return
        listener.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        sys.argv = arguments
        os.chdir(directory)
        os.environ.update(environment)
        threading.Thread(
            target=lambda: (script.recv(1), os._exit(1)), daemon=True
        ).start()  # If it is killed.
        script.send(bytes([_run_here(function, folder)]))
        os._exit(0)
    finally:
        for stream in streams:
            os.close(stream)


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as listening, suppress(KeyboardInterrupt):
        while 0 not in select.select([0, listening.fileno()], [], [])[0]:
            with listening.accept()[0] as caller, suppress(OSError, ValueError):
                if _is_own(caller):
                    _fork(listening, caller)
            _reap(os.WNOHANG)
        _reap(0)
    os._exit(0)
