"""Workers as copies of a process that has only just started, which spares each its imports.

A fork is unsafe once a framework or a simulator has started threads or opened a device. So only
the command's first workers are made in this way, before it has loaded anything of the user's.
"""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection

import psutil

from rlgauge.core.startup import WORKER_VARIABLES, preload
from rlgauge.executors.worker import serve


@contextmanager
def prepared_to_fork(modules: Sequence[str]) -> Iterator[bool]:
    """Imports a worker's modules as a worker would. Yields whether the block may fork."""
    # Every framework imports NumPy, which fixes its number of threads as it loads.
    if sys.platform != "linux" or "numpy" in sys.modules:
        yield False
        return
    before = {name: os.environ[name] for name in WORKER_VARIABLES if name in os.environ}
    os.environ.update(WORKER_VARIABLES)
    try:
        preload(*modules)
        yield psutil.Process().num_threads() == 1
    finally:
        for name in WORKER_VARIABLES:
            del os.environ[name]
        os.environ.update(before)


def serve_as_copy(connection: Connection, parent: int, drivers: Sequence[Connection]) -> None:
    """Sheds what a new process would not have, and then is a worker like any other."""
    import numpy as np

    for end in drivers:  # Or no worker would see the driver close its own.
        end.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    np.random.seed()  # Or all would draw the same numbers. Python sees to its own generator.
    serve(connection, parent, ())
