"""Shows a slot of a vector, a seat of a game or a logged episode as an environment of its own."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.data.nested_arrays import checksum
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Space

_REMEDY = "Only wrappers of observations and rewards work here"


class StandInEnv(gymnasium.Env[Any, Any]):
    """Passes on a step that has already been taken, so that wrappers can see it go by.

    Attributes:
        result: What `reset` or `step` is to return next, or the exception that it is to raise.
        action: What the step was taken with.
    """

    def __init__(self, observation_space: Space | None, action_space: Space | None) -> None:
        self.observation_space, self.action_space = observation_space, action_space  # type: ignore[assignment]
        self.result: Any = None
        self.action: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Returns the start."""
        return self._take()

    def step(self, action: Any) -> Any:
        """Returns the step, provided that no wrapper has wanted another one."""
        if action is not self.action and not _same(action, self.action):
            raise InputError(f"A wrapper changes an action that is already taken. {_REMEDY}")
        return self._take()

    def offer_mask(self, method: Callable[[], Any]) -> None:
        """Gives it the `action_masks` method of what it stands for."""
        self.action_masks = method

    def __deepcopy__(self, memo: object) -> Any:
        raise TypeError("A slot cannot be copied")

    def _take(self) -> Any:
        result, self.result = self.result, None
        if result is None:
            raise InputError(f"A wrapper takes steps of its own. {_REMEDY}")
        if isinstance(result, BaseException):
            raise result
        return result


def _same(a: Any, b: Any) -> bool:
    return checksum(a) == checksum(b) if isinstance(a, dict | tuple) else np.array_equal(a, b)
