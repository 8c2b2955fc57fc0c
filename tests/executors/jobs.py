"""Jobs for the contract tests."""

import itertools
import os
import subprocess
import sys
import time

from rlgauge import InputError


def count_to(limit):
    return lambda cache: iter(range(limit))


def forever(cache):
    for count in itertools.count():
        yield count
        time.sleep(0.01)


def raises(cache):
    yield "before"
    raise InputError("as promised")


def crashes(cache):
    yield "before"
    time.sleep(0.5)
    os._exit(3)


def hangs(cache):
    yield os.getpid()
    time.sleep(600)


def slow_but_alive(cache):
    for count in range(8):
        yield count
        time.sleep(0.25)


def remembers(cache):
    visits = cache.get("test", "visits", list, keep=1)
    visits.append(None)
    yield len(visits)


def starts_a_child_and_crashes(cache):
    yield subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid
    time.sleep(0.5)
    os._exit(1)


def threads(cache):
    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    yield {pool["num_threads"] for pool in threadpool_info()}
