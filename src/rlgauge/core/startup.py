"""Quicker imports, for the processes that are rlgauge's own: the command and its workers."""

import gc
import importlib

#: Numerical libraries read these when they are loaded.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
) | {"OPENCV_FOR_THREADS_NUM": "1"}
WORKER_VARIABLES = ONE_THREAD | {"ORT_DISABLE_TELEMETRY": "1"}


def preload(*modules: str) -> None:
    """Imports modules, and hides all that exists by then from the garbage collector.

    None of it will be garbage, and looking through it again and again, at the exit too, takes a
    quarter of a small job's time. Call it before any code of the user's has run.
    """
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
