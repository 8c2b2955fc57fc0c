"""An episode's random stream, drawn ahead in blocks so that a step costs no call to NumPy."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rlgauge.core.seeds import stream

_BLOCK = 64


def draws(seed: int, draw: Callable[[np.random.Generator, int], Iterable[Any]]) -> Iterator[Any]:
    """Returns the endless draws of the policy's stream, one for each step.

    Args:
        seed: The episode's seed.
        draw: Takes a generator and a count, and returns that many draws.
    """
    generator = stream(seed, "policy")
    return itertools.chain.from_iterable(draw(generator, _BLOCK) for _ in itertools.count())
