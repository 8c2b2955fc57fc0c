"""The random generators that an environment keeps for itself, where `reset` does not seed them."""

import pickle
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.randomness.seeds import stream_seed
from rlgauge.environments.legacy import layers

_KINDS = (np.random.Generator, np.random.RandomState, random.Random)


def own_generators(env: object) -> dict[str, Any]:
    """Returns those in the attributes of an environment's layers and of their parts, by paths."""
    *wrappers, inner = layers(env)
    holders = [*wrappers, inner, getattr(inner, "unwrapped", inner)]
    found: dict[int, tuple[str, Any]] = {}
    for holder in holders:
        for path, generator in _below(holder, type(holder).__name__, 2):
            found.setdefault(id(generator), (path, generator))
    return dict(found.values())


def _below(holder: object, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in getattr(holder, "__dict__", {}).items():
        if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):
            yield f"{path}.{name}", value
        elif depth > 1 and name != "env" and _may_hold(value):
            yield from _below(value, f"{path}.{name}", depth - 1)


def _may_hold(value: object) -> bool:
    """An engine seeds the spaces, and a module's generator is a global one."""
    return not isinstance(value, gymnasium.Space | type | type(random))


def state_of(generator: Any) -> bytes:
    """Returns a value that is equal for generators which will give the same numbers."""
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    is_pythons = isinstance(generator, random.Random)
    return pickle.dumps(generator.getstate() if is_pythons else generator.get_state())


def seed_for_episode(env: object, paths: Collection[str], seed: int) -> Callable[[], None]:
    """Seeds some generators for the steps of an episode. Returns a function that undoes that.

    So each episode has noise of its own, and the next start does not depend on how this one went.
    """
    chosen = [(path, generator) for path, generator in own_generators(env).items() if path in paths]
    undoings = [_reseed(generator, stream_seed(seed, path) % 2**32) for path, generator in chosen]

    def undo() -> None:
        for each in undoings:
            each()

    return undo


def _reseed(generator: Any, seed: int) -> Callable[[], None]:
    if isinstance(generator, np.random.Generator):
        bits, before = generator.bit_generator, generator.bit_generator.state
        bits.state = type(bits)(seed).state
        return lambda: setattr(bits, "state", before)
    if isinstance(generator, random.Random):
        state, restore = generator.getstate(), generator.setstate
    else:
        state, restore = generator.get_state(), generator.set_state
    generator.seed(seed)
    return lambda: restore(state)
