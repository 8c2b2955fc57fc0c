"""Hands out environment instances, each in a state that depends on the episode's seed alone."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rlgauge.core.protocols import Env
from rlgauge.core.seeds import stream_seed
from rlgauge.engines.condition import Condition
from rlgauge.environments.legacy import layers
from rlgauge.environments.task import Task
from rlgauge.environments.vectors.base import frozen

#: The most instances that a worker keeps for later episodes.
MAX_IDLE = 256


@dataclass(frozen=True)
class Loan:
    """An instance in use for one episode."""

    env: Env
    condition: Condition
    reusable: bool
    restore: Callable[[], None] | None


class Instances:
    """Keeps the instances that may be reused, and closes those that were idle longest."""

    def __init__(self) -> None:
        self._idle: dict[str, tuple[Task, list[Env]]] = {}
        self._count = 0

    def lend(self, condition: Condition, seed: int, exposed: bool) -> Loan:
        """Returns an instance for an episode.

        Args:
            condition: What to make.
            seed: The episode's seed.
            exposed: Whether the user's code will wrap it, and so might leave something in it.
        """
        task = condition.task
        reusable = task.lifetime == "reused" or (task.lifetime == "clean" and not exposed)
        idle = self._idle[condition.key][1] if reusable and condition.key in self._idle else []
        self._count -= bool(idle)
        env = idle.pop() if idle else task.make()
        if task.is_stock and not exposed:
            return Loan(env, condition, reusable, None)
        with ExitStack() as changes:
            changes.callback(_seed_spaces(env, seed))
            changes.enter_context(frozen(list(layers(env))))
            return Loan(env, condition, reusable, changes.pop_all().close)

    def take_back(self, loan: Loan, sound: bool) -> None:
        """Ends a loan. An instance whose episode did not finish is not used again."""
        if loan.restore:
            loan.restore()
        task, key = loan.condition.task, loan.condition.key
        if not (loan.reusable and sound):
            task.close(loan.env)
            return
        self._idle[key] = self._idle.pop(key, (task, []))  # Now the most recent.
        self._idle[key][1].append(loan.env)
        self._count += 1
        self._trim(MAX_IDLE)

    def close(self) -> None:
        """Closes every idle instance."""
        self._trim(0)

    def _trim(self, most: int) -> None:
        while self._count > most:
            key, (task, idle) = next(iter(self._idle.items()))
            if idle:
                task.close(idle.pop())
                self._count -= 1
            else:
                del self._idle[key]


def _seed_spaces(wrapped: Env, seed: int) -> Callable[[], None]:
    """Seeds what `reset(seed=)` does not reach: the generators behind `space.sample()`.

    The instance gets copies for the episode, since a space may belong to its class or its caller.
    Returns a function that puts the originals back.
    """
    *_, env = layers(wrapped)
    own: dict[str, Any] = getattr(env, "__dict__", {})
    originals: dict[str, Any] = {}
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not callable(getattr(space, "seed", None)):
            continue
        nested = hasattr(space, "spaces") or hasattr(space, "feature_space")
        twin: Any = copy.deepcopy(space) if nested else copy.copy(space)
        twin.seed(stream_seed(seed, name) % 2**31)
        originals[name] = own.get(name)
        own[name] = twin

    def restore() -> None:
        for name, space in originals.items():
            own[name] = space
            if space is None:  # It was the class's.
                del own[name]

    return restore
