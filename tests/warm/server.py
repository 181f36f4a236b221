"""Imports the libraries once, and forks for each client. Usage: server.py LISTENER EXECUTABLE"""

import atexit
import fcntl
import gc
import marshal
import multiprocessing
import os
import pkgutil
import resource
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module

LIBRARIES = """
snakemake.cli snakemake.workflow snakemake.executors.local snakemake_logger_plugin_pubdef smart_open pooch
multiprocessing.forkserver multiprocessing.popen_forkserver torch._dynamo torch.distributed.run timm
scipy.optimize scipy.sparse.csgraph matplotlib.backends.backend_svg matplotlib.backends.backend_agg
"""
PACKAGES = ("workflow_scripts", "pubdef.cli", "pubdef.audit", "pubdef.report", "pubdef.inputs.data.readers")
MOST_DESCRIPTORS = 200


def build_validators(model):
    """Those of all its subclasses, which pydantic would build at their first use."""
    for subclass in model.__subclasses__():
        if subclass.__module__.startswith("pubdef"):
            subclass.model_rebuild(raise_errors=False)
        build_validators(subclass)


def warm_up():
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    gc.disable()
    for name in LIBRARIES.split():
        import_module(name)
    for package in PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            if module.name != "__main__":
                import_module(f"{package}.{module.name}")
    build_validators(import_module("pydantic").BaseModel)
    import_module("snakemake.cli").get_argument_parser()  # It looks for its plugins.
    import_module("pubdef_core.provenance").library_versions()
    for name in ("catalogue", "published"):
        import_module("pubdef.study.catalogue").read(name)
    gc.freeze()
    gc.enable()


def reap_finished():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def forked_for_a_client(listener):
    """Serves until the standard input closes. It returns only in a fork, with the client's connection."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            return client
        client.close()
        reap_finished()
    reap_finished()
    os._exit(0)


def watch(command, client):
    """Tells the client how the command ended. If the client goes first, the command is killed."""

    def report():
        status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        with suppress(OSError):
            client.sendall(bytes([status % 256]))

    reporter = threading.Thread(target=report)
    reporter.start()
    with suppress(OSError):
        client.recv(1)
    with suppress(ProcessLookupError):
        os.killpg(command, signal.SIGKILL)
    reporter.join()
    os._exit(0)


def take_the_place_of(client):
    """Returns the client's arguments, in a fork that has its folder, its variables and its open files."""
    _, received, _, _ = socket.recv_fds(client, 1, MOST_DESCRIPTORS)
    with client.makefile("rb") as request:
        arguments, folder, variables, file_size_limit, numbers = marshal.load(request)
    command = os.fork()
    if command:
        for descriptor in received:
            os.close(descriptor)
        watch(command, client)

    os.setsid()
    client.close()
    # The numbers that the files arrived under may be among those that they must have.
    spares = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_FSIZE, file_size_limit)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    with suppress(ModuleNotFoundError):
        import_module("sitecustomize")
    return arguments


def run(arguments):
    """Does what `python ARGUMENTS` does, for -m and -c. Returns the exit status."""
    position = next(n for n, word in enumerate(arguments) if word in ("-m", "-c"))
    kind, target, *rest = arguments[position:]
    sys.argv = [kind, *rest]
    try:
        if kind == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def main(listener, executable):
    def end_quickly():
        """After every other exit handler. Taking the modules apart would take a second."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    status = 1
    atexit.register(end_quickly)
    warm_up()
    sys.executable = executable  # So Snakemake and its fork server start warm too.
    multiprocessing.set_executable(executable)
    client = forked_for_a_client(socket.socket(fileno=int(listener)))
    status = run(take_the_place_of(client))


if __name__ == "__main__":
    main(*sys.argv[1:])
