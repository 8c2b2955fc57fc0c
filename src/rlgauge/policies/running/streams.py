"""An episode's random stream, drawn ahead in blocks so that a step costs no call to NumPy."""

import hashlib
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rlgauge.core.randomness.seeds import stream

_BLOCK = 64
_WORDS = struct.Struct("<16Q")


def draws(seed: int, draw: Callable[[np.random.Generator, int], Iterable[Any]]) -> Iterator[Any]:
    """Returns the endless draws of the policy's stream, one for each step.

    Args:
        seed: The episode's seed.
        draw: Takes a generator and a count, and returns that many draws.
    """
    generator = stream(seed, "policy")
    return itertools.chain.from_iterable(draw(generator, _BLOCK) for _ in itertools.count())


def choices(seed: int, start: int, count: int) -> Iterator[int]:
    """Yields endless whole numbers, uniform over `count` of them from `start`.

    They are hashes of a counter, since making a generator takes as long as a short episode's steps.
    """
    for block in itertools.count():
        digest = hashlib.shake_128(b"rlgauge choices %d %d" % (seed, block)).digest(_WORDS.size)
        for word in _WORDS.unpack(digest):
            yield start + word % count
