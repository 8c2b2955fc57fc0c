"""Wrappers that lengthen, stack or repeat."""

from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlgauge.core.data.nested_arrays import is_image
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import RESTART, Env

_Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
#: In a goal environment's dict, the key of the vector that these wrappers extend.
_VECTOR = "observation"


class _VectorWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lengthens a vector observation, or the "observation" entry of a dict."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self._keyed = isinstance(space, spaces.Dict)
        vector = space.spaces.get(_VECTOR) if isinstance(space, spaces.Dict) else space
        if not (isinstance(vector, spaces.Box) and len(vector.shape) == 1):
            raise InputError(f"{type(self).__name__} needs vector observations, not {space}.")
        self._inner = vector

    def _declare(self, low: list[Any], high: list[Any]) -> None:
        dtype: Any = self._inner.dtype
        least, most = (np.concatenate(parts).astype(dtype) for parts in (low, high))
        vector = spaces.Box(least, most, dtype=dtype)
        whole = self.env.observation_space
        if isinstance(whole, spaces.Dict):
            self.observation_space = spaces.Dict(list({**whole.spaces, _VECTOR: vector}.items()))
        else:
            self.observation_space = vector

    def _extend(self, vector: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _restart(self) -> None:
        pass

    def _observe(self, observation: Any) -> Any:
        if self._keyed:
            return {**observation, _VECTOR: self._extend(observation[_VECTOR])}
        return self._extend(observation)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._restart()
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation), info

    def step(self, action: Any) -> _Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(observation), reward, terminated, truncated, info


class PadObservation(_VectorWrapper):
    """Appends zeros, for a policy whose last inputs were always zero in training.

    Args:
        env: The environment.
        size: The length of the padded observation.
    """

    def __init__(self, env: Env, size: int) -> None:
        super().__init__(env)
        if size < self._inner.shape[0]:
            raise InputError(f"Cannot pad {self._inner.shape[0]} inputs to {size}: give more.")
        self._zeros = np.zeros(size - self._inner.shape[0], self._inner.dtype)
        self._declare([self._inner.low, self._zeros - 1], [self._inner.high, self._zeros + 1])

    def _extend(self, vector: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate((vector, self._zeros))


class TimeFeature(_VectorWrapper):
    """Appends the share of the episode that is left, like sb3-contrib's TimeFeatureWrapper.

    Args:
        env: The environment. The input falls from 1 to 0 over its registered step limit.
        max_steps: The limit, if the environment has none.
        test_mode: Keep the input at 1.
    """

    def __init__(self, env: Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        self._limit = (env.spec and env.spec.max_episode_steps) or max_steps
        self._pace = 0 if test_mode else 1
        self._steps = 0
        self._declare([self._inner.low, [0]], [self._inner.high, [1]])

    def _restart(self) -> None:
        self._steps = 0

    def _extend(self, vector: NDArray[Any]) -> NDArray[Any]:
        extended = np.empty(len(vector) + 1, self._inner.dtype)
        extended[:-1] = vector
        extended[-1] = 1 - self._steps / self._limit
        self._steps += self._pace
        return extended


class History(_VectorWrapper):
    """Shows the last observations and then the last actions, like the RL Zoo's HistoryWrapper.

    Args:
        env: An environment with vector actions.
        horizon: How many of each, oldest first. Before the start they are zero.
    """

    def __init__(self, env: Env, horizon: int = 2) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, spaces.Box):
            raise InputError(f"History needs Box actions, not {env.action_space}.")
        boxes = [self._inner] * horizon + [env.action_space] * horizon
        self._declare([box.low for box in boxes], [box.high for box in boxes])
        self._observations = np.zeros((horizon, *self._inner.shape), self._inner.dtype)
        self._actions = np.zeros((horizon, *env.action_space.shape), env.action_space.dtype)

    def _restart(self) -> None:
        self._observations[:] = self._actions[:] = 0

    def _extend(self, vector: NDArray[Any]) -> NDArray[Any]:
        _push(self._observations, vector)
        return np.concatenate((self._observations.ravel(), self._actions.ravel()))

    def step(self, action: Any) -> _Step:
        """Notes the action, and takes it."""
        _push(self._actions, action)
        return super().step(action)


class FrameStack(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Joins the last observations, like SB3's VecFrameStack. Each part of a Dict is stacked.

    Args:
        env: An environment with Box observations.
        size: How many, oldest first. Before the start they are zero.
        axis: Along which. By default an image's channels, and the last axis of anything else.
    """

    def __init__(self, env: Env, size: int, axis: int | Mapping[str, int] | None = None) -> None:
        super().__init__(env)
        whole = env.observation_space
        parts: Any = whole.spaces if isinstance(whole, spaces.Dict) else {None: whole}
        self._frames: dict[Any, tuple[NDArray[Any], int]] = {}
        stacked = {}
        for key, space in parts.items():
            if not (isinstance(space, spaces.Box) and space.shape):
                raise InputError(f"FrameStack needs Box observations, not {whole}.")
            dtype: Any = space.dtype
            along = axis[key] if isinstance(axis, Mapping) else axis
            if along is None:
                along = 0 if is_image(space) and not np.argmin(space.shape) else -1
            self._frames[key] = np.zeros((size, *space.shape), dtype), along
            low, high = (np.concatenate([end] * size, along) for end in (space.low, space.high))
            stacked[key] = spaces.Box(low, high, dtype=dtype)
        self.observation_space = stacked.get(None) or spaces.Dict(list(stacked.items()))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts an episode with an empty stack."""
        self._clear()
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation), info

    def step(self, action: Any) -> _Step:
        """Takes a step, and drops the oldest frame."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        if RESTART in info:
            self._clear()
        return self._observe(observation), reward, terminated, truncated, info

    def _clear(self) -> None:
        for frames, _ in self._frames.values():
            frames[:] = 0

    def _observe(self, observation: Any) -> Any:
        stacked = {}
        for key, (frames, axis) in self._frames.items():
            _push(frames, observation if key is None else observation[key])
            stacked[key] = np.concatenate(frames, axis)
        return stacked.get(None, stacked)


class FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action, like the RL Zoo's FrameSkip. Every repeat counts toward the length.

    Args:
        env: The environment.
        skip: How often.
    """

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        if skip < 1:
            raise InputError(f"FrameSkip needs a skip of 1 or more, not {skip}.")
        self._skip = skip

    def step(self, action: Any) -> _Step:
        """Takes the action until the repeats or the episode run out."""
        total = 0.0
        for _ in range(self._skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _push(history: NDArray[Any], newest: object) -> None:
    history[:-1] = history[1:]
    history[-1] = newest
