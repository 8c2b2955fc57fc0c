"""Fuzzes the parsers under caps on memory and time, on Linux. Prints each distinct fault once."""

import argparse
import itertools
import resource
import signal
import sys
import time
import traceback

from fuzz.targets import TARGETS, attempt

MEMORY, SECONDS = 4 * 2**30, 10


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


def faults_of(target, first, seconds):
    found, taken, end = {}, 0, time.monotonic() + seconds
    assert attempt(target, None), f"The sound sample of {target} is refused."
    for seed in itertools.count(first):
        signal.alarm(SECONDS)
        try:
            taken += attempt(target, seed)
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((f for f in reversed(frames) if "/rlgauge/" in f.filename), frames[-1])
            place = f"{frame.filename.rpartition('/rlgauge/')[2]}:{frame.lineno}"
            found.setdefault(place, f"  seed {seed}, {place}: {repr(error)[:160]}")
        signal.alarm(0)
        if time.monotonic() > end:
            print(
                f"{target}: {seed + 1 - first:,} tried, {taken:,} taken", *found.values(), sep="\n"
            )
            break
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=30, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGALRM, _too_slow)
    faults = [faults_of(name, arguments.first, arguments.seconds) for name in arguments.targets]
    sys.exit(any(faults))
