"""Environments of the old gym API, or of no library at all, presented as Gymnasium's."""

import inspect
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium import spaces

from rlgauge.core.interfaces.protocols import Space


def looks_like_env(value: object) -> bool:
    """Whether a value is an environment rather than something that makes one."""
    return not isinstance(value, type) and all(hasattr(value, name) for name in ("reset", "step"))


def layers(env: Any) -> Iterator[Any]:
    """Yields an environment and each one that it wraps, outermost first."""
    seen = set()
    while looks_like_env(env) and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def takes_seed(env: Any) -> bool:
    """Whether `reset(seed=)` works. Wrappers that only pass keywords on leave it to the next."""
    for layer in layers(env):
        try:
            parameters = inspect.signature(layer.reset).parameters
        except (TypeError, ValueError):  # Compiled code may have no signature.
            break
        if "seed" in parameters:
            return True
        if not any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values()):
            return False
    return not callable(getattr(env, "seed", None))


class LegacyEnv(gymnasium.Env[Any, Any]):
    """Adapts `seed()`, a bare `reset()` and four step values, in any mix with the new forms."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._takes_seed = takes_seed(env)
        for name in ("observation_space", "action_space"):
            setattr(self, name, convert_space(getattr(env, name, None)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Seeds and resets the environment."""
        keywords: dict[str, Any] = {} if options is None else {"options": options}
        if self._takes_seed:
            keywords["seed"] = seed
        elif seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        result = self.env.reset(**keywords)
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        space = self.observation_space
        if is_pair and not (isinstance(space, spaces.Tuple) and space.contains(result)):
            return result[0], result[1]
        return result, {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Takes a step, and tells a time limit from a true end."""
        result = self.env.step(action)
        if len(result) != 4:
            return result  # type: ignore[no-any-return]
        observation, reward, done, info = result
        truncated = bool(done and info and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not truncated, truncated, info or {}

    def render(self) -> Any:
        """Returns a frame, for which the old API asks with an argument."""
        takes = inspect.signature(self.env.render).parameters
        return self.env.render(mode="rgb_array") if "mode" in takes else self.env.render()

    def close(self) -> None:
        """Closes the environment, if it can be closed."""
        if callable(getattr(self.env, "close", None)):
            self.env.close()


def convert_space(space: Any) -> Space | None:
    """Returns Gymnasium's twin of one of gym's spaces, or None for an unknown kind."""
    if space is None or isinstance(space, gymnasium.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if kinds & {"Dict", "Tuple"}:
        given = space.spaces.items() if "Dict" in kinds else enumerate(space.spaces)
        parts: list[Any] = [(key, convert_space(part)) for key, part in given]
        if all(part is not None for _, part in parts):
            return spaces.Dict(parts) if "Dict" in kinds else spaces.Tuple([p for _, p in parts])
    return None
