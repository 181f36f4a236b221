"""Has the server run a Python command in this process's place. Usage: client.py ADDRESS ARGUMENTS..."""

import marshal
import os
import resource
import socket
import sys


def is_open(descriptor):
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


def main(address, *arguments):
    listed = map(int, os.listdir("/proc/self/fd"))  # noqa: PTH208 (pathlib is slow to import)
    descriptors = list(filter(is_open, listed))
    file_size_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    request = (arguments, os.getcwd(), dict(os.environ), file_size_limit, descriptors)  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], descriptors)
        server.sendall(marshal.dumps(request))
        for descriptor in descriptors:
            os.close(descriptor)  # Or the other end of a pipe would not see the command close it.
        (status,) = server.recv(1)
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
