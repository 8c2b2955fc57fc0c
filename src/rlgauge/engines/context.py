"""What a policy may know of its episode besides the observation."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.data.nested_arrays import detached
from rlgauge.core.data.records import Episode
from rlgauge.core.interfaces.protocols import Env, Trajectory
from rlgauge.environments.copies import EnvCopier
from rlgauge.environments.masks import MASK_KEY, mask_method, read_mask


class LaneContext:
    """The `Context` of an episode in a lane. What a policy does not ask for costs nothing.

    Args:
        env: The environment behind the policy's adapter, just reset.
        episode: The episode.
        observation: What `reset` returned.
        info: And its info.
        plain: Whether all its code is known, so that a mask would show in that info.
        remake: Makes the same environment again.

    Attributes:
        step: Steps the environment.
        last: The latest result of that, which the engine keeps up.
    """

    agent: Any = None
    _copier: EnvCopier | None = None
    _history: Trajectory | None = None

    def __init__(
        self,
        env: Env,
        episode: Episode,
        observation: object,
        info: Any,
        plain: bool,
        remake: Callable[[], Env],
    ) -> None:
        self.seed, self.episode = episode.seed, episode.number
        self.may_mask = not plain or MASK_KEY in info
        self.step: Callable[[Any], Any] = env.step
        self.last: tuple[Any, ...] = observation, 0.0, False, False, info
        self.env, self.remake = env, remake
        self._method = None if plain else mask_method(env)

    @property
    def reward(self) -> float:
        """What the last action earned."""
        return float(self.last[1])

    @property
    def info(self) -> Mapping[str, Any]:
        """What came with the current observation."""
        return self.last[4] or {}

    def mask(self) -> NDArray[np.bool_] | None:
        """Returns the legal actions, from the env's method, the observation or the info."""
        return read_mask(self._method, self.last[0], self.last[4])

    def keep_history(self) -> Trajectory:
        """Starts a record of copies of all that the policy sees and does."""
        if self._history is not None:
            return self._history
        history = self._history = Trajectory([detached(self.last[0])])
        plain_step = self.step

        def step(action: Any) -> Any:
            history.actions.append(detached(action))
            result = plain_step(action)
            history.observations.append(detached(result[0]))
            history.rewards.append(float(result[1]))
            history.infos.append(detached(result[4]))
            return result

        self.step = step
        return history

    def copy_env(self) -> Env:
        """Returns an environment in the current state."""
        self._copier = self._copier or EnvCopier(self.env, self.seed, self.remake, self._history)
        return self._copier()
