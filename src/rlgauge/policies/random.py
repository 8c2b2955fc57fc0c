"""The baseline that ignores its observations."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Batching, Env, Space, Spaces
from rlgauge.core.seeds import stream_seed
from rlgauge.policies.streams import draws


@dataclass(frozen=True)
class RandomAgent:
    """Draws each action as the action space's `sample` would."""

    batching: Batching = "invariant"

    def adapt(self, env: Env) -> Env:
        """Returns the environment as it is."""
        return env

    def check(self, spaces: Spaces) -> list[str]:
        """Requires an action space."""
        if spaces.action is None:
            raise InputError("It has no actions to draw from. Give the env an `action_space`.")
        return []

    def build(self, spaces: Spaces) -> "RandomPolicy":
        """Returns the policy for this action space."""
        assert spaces.action is not None
        return RandomPolicy(spaces.action)


class RandomPolicy:
    """An episode's state is the stream of all its actions."""

    reads = None

    def __init__(self, space: Space) -> None:
        self._space = space
        self._is_uniform_box = (
            type(space) is kinds.Box
            and np.issubdtype(space.dtype, np.floating)
            and space.is_bounded()
            and bool(space.shape)
        )

    def start(self, seed: int) -> Iterator[Any]:
        """Returns the episode's actions. The two commonest spaces have a quicker way."""
        if type(self._space) is kinds.Discrete:
            return draws(seed, self._integers)
        if self._is_uniform_box:
            return draws(seed, self._uniform)
        space = copy.deepcopy(self._space)
        space.seed(stream_seed(seed, "policy") % 2**63)
        return (space.sample() for _ in itertools.count())

    def act(self, observations: Any, states: Sequence[Iterator[Any]]) -> Sequence[Any]:
        """Returns the next action of each episode."""
        return list(map(next, states))

    def _integers(self, generator: np.random.Generator, count: int) -> Any:
        space: Any = self._space
        return generator.integers(space.start, space.start + space.n, count)

    def _uniform(self, generator: np.random.Generator, count: int) -> Any:
        space: Any = self._space
        share = generator.random((count, *space.shape))
        return (space.low * (1 - share) + space.high * share).astype(space.dtype)
