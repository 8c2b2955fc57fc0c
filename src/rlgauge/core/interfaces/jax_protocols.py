"""Environments and policies as pure functions, which JAX can compile. Nothing here imports JAX."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from rlgauge.core.interfaces.protocols import Space


@dataclass(frozen=True, eq=False)
class PureEnv:
    """One environment, with no batch axis and no resetting of its own.

    Attributes:
        reset: (key, params) -> (observation, state).
        step: (key, state, action, params) -> (observation, state, reward, terminated, truncated,
            info), of which the last is a dict.
        action_space: A Gymnasium space.
        params: A tree of numbers. Other values do not compile again.
        horizon: The step at which episodes are cut.
        width: The episodes that each device runs side by side, unless `batch_width` is set.
    """

    reset: Callable[..., Any]
    step: Callable[..., Any]
    action_space: Space
    params: Any = None
    horizon: int | None = None
    width: int = 256


@dataclass(frozen=True, eq=False)
class PurePolicy:
    """A function of one observation, with its parameters.

    Attributes:
        apply: (params, observation) -> an action, logits, or a distribution with `mode()` and
            `sample(seed=key)`. Of a tuple, such as a policy and a value, the first counts.
        params: A tree of arrays. Other values do not compile again.
        memory: Its state at the start of an episode. `apply` then takes that next, and returns
            (outputs, memory).
        takes_key: Whether `apply` takes a random key last, and does its own sampling.
        when_sampled: Stands in for `apply` if `actions` is sampled.
    """

    apply: Callable[..., Any]
    params: Any = None
    _: KW_ONLY
    memory: Any = None
    takes_key: bool = False
    when_sampled: Callable[..., Any] | None = None


@dataclass(frozen=True)
class WithoutParams:
    """Makes an apply function of one that holds its parameters itself.

    Those may have changed by the next run, so it is equal only to one of the same `loading`.
    """

    function: Callable[..., Any] = field(compare=False)
    loading: Hashable

    def __call__(self, params: None, *arguments: Any) -> Any:
        """Calls it."""
        return self.function(*arguments)


@dataclass(frozen=True, eq=False)
class JaxActor:
    """Any policy, in the one form that is compiled.

    Attributes:
        form: Equal for actors whose `act` is the same program.
        act: (params, key, observation, memory) -> (action, memory, whether all was finite).
        params: Its arrays.
        memory: At the start of an episode.
    """

    form: Hashable
    act: Callable[..., Any]
    params: Any = None
    memory: Any = None
