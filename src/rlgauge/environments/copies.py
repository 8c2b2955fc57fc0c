"""Copies of a running environment, for planners to look ahead in."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.data.nested_arrays import checksum, detached
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Env, Trajectory
from rlgauge.core.randomness.global_state import preserved_random_state, seed_global_generators
from rlgauge.core.randomness.seeds import stream
from rlgauge.environments.legacy import layers


class EnvCopier:
    """Copies one episode's environment as it stands.

    A copy's generators are seeded anew. Otherwise a planner would foresee the very noise that the
    episode is about to meet, and score more than it ever could in use.

    Args:
        env: The environment.
        seed: The episode's seed.
        remake: Makes the environment again, for simulators that cannot be copied.
        history: The episode so far, which is then replayed.
    """

    def __init__(
        self, env: Env, seed: int, remake: Callable[[], Env], history: Trajectory | None
    ) -> None:
        self._env, self._seed, self._remake, self._history = env, seed, remake, history
        self._generator = stream(seed, "copies")
        self._can_copy = True

    def __call__(self) -> Env:
        """Returns a new copy."""
        reseed = int(self._generator.integers(2**63))
        if self._can_copy:
            try:
                return EnvCopy(_reseeded(_deep_copy(self._env), reseed), None)
            except (TypeError, ValueError, RuntimeError, copy.Error):
                self._can_copy = False
        steps = len(self._history.actions) if self._history else 0

        def again() -> Env:
            return _reseeded(self._replay(steps), reseed)

        return EnvCopy(again(), again)

    def _replay(self, steps: int) -> Env:
        if self._history is None:
            raise InputError("This environment is copied by replay, so call `keep_history` first")
        with preserved_random_state():
            seed_global_generators(self._seed)
            env = self._remake()
            observation, _ = env.reset(seed=self._seed)
            for action in self._history.actions[:steps]:
                observation = env.step(detached(action))[0]
        if checksum(observation) != checksum(self._history.observations[steps]):
            raise InputError(
                "The environment cannot be copied, and replaying the episode leads elsewhere. Give "
                "its class a `__deepcopy__`"
            )
        return env


class EnvCopy(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A copy that `copy.deepcopy` copies faithfully, and that shows its layers' attributes."""

    def __init__(self, env: Env, again: Callable[[], Env] | None) -> None:
        super().__init__(env)
        self._again = again
        self._actions: list[Any] = []

    def step(self, action: Any) -> Any:
        """Takes a step."""
        if self._again:
            self._actions.append(detached(action))
        return self.env.step(action)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EnvCopy":
        twin = EnvCopy(self._again() if self._again else _deep_copy(self.env), self._again)
        for action in self._actions:
            twin.step(detached(action))
        return twin

    def __getattr__(self, name: str) -> Any:
        if name != "env" and not name.startswith("_"):
            for layer in reversed(list(layers(self.env))):
                if hasattr(layer, name):
                    return getattr(layer, name)
        raise AttributeError(f"The environment has no attribute {name!r}")


class GameCopy:
    """A copy of the user's own multi-agent environment, which `copy.deepcopy` copies faithfully."""

    def __init__(self, env: Any, reseed: int | None = None) -> None:
        try:
            self._env = _deep_copy(env)
        except (TypeError, ValueError, RuntimeError, copy.Error) as error:
            raise InputError("The game cannot be copied. Give it a `__deepcopy__`") from error
        if reseed is not None:
            _reseeded(getattr(self._env, "unwrapped", self._env), reseed)

    def __deepcopy__(self, memo: dict[int, Any]) -> "GameCopy":
        return GameCopy(self._env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def _deep_copy(env: Env) -> Env:
    """Left to itself, an EzPickle environment is copied by running its constructor again."""
    memo: dict[int, Any] = {}
    *_, inner = layers(env)
    inner = getattr(inner, "unwrapped", inner)
    if "_ezpickle_args" in getattr(inner, "__dict__", ()) and not hasattr(inner, "__deepcopy__"):
        twin = memo[id(inner)] = object.__new__(type(inner))
        vars(twin).update(copy.deepcopy(vars(inner), memo))
    return copy.deepcopy(env, memo)


def _reseeded(env: Env, seed: int) -> Env:
    generator = np.random.default_rng(seed)
    for layer in layers(env):
        for value in getattr(layer, "__dict__", {}).values():
            if isinstance(value, np.random.Generator):
                bits = value.bit_generator
                bits.state = type(bits)(int(generator.integers(2**63))).state
            elif isinstance(value, np.random.RandomState):
                value.seed(int(generator.integers(2**32)))
    return env
