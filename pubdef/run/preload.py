"""The fork server imports this, and with it the modules that its jobs would each import."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from pubdef.run.workers import PRELOAD_VARIABLE, THREAD_VARIABLES

os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # A pool of threads does not survive a fork.
sys.path[:] = filter(None, sys.path)  # No file in the working folder may pass for a library.
gc.disable()  # Importing torch makes a million objects that live for good.
for name in os.environ.get(PRELOAD_VARIABLE, "").split():
    with suppress(Exception):  # Its job meets the same fault, and reports it.
        import_module(name)
gc.freeze()
gc.enable()
