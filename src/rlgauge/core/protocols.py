"""The contracts between policies, metrics and the engines that run them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import gymnasium

Env: TypeAlias = gymnasium.Env[Any, Any]
Space: TypeAlias = gymnasium.Space[Any]

#: "invariant": a row's action does not depend on the batch, so any episodes may share a call.
#: "opaque": nothing is known, so episodes run one at a time with the global generators seeded.
Batching = Literal["invariant", "opaque"]


@dataclass(frozen=True)
class Spaces:
    """What a policy meets, behind its adapter. An env of the old API may declare neither."""

    observation: Space | None
    action: Space | None


class Policy(Protocol):
    """Acts for many episodes at once, and never learns."""

    @property
    def reads(self) -> Space | None:
        """The space in which `act` wants observations stacked, or None for a list of them."""

    def start(self, seed: int) -> Any:
        """Returns the state of a new episode: its memory and its random stream."""

    def act(self, observations: Any, states: Sequence[Any]) -> Any:
        """Returns a list or an array of the B episodes' actions, and advances their states.

        If it raises it must leave the states alone, because the engine then asks for each
        episode separately to find the one at fault.
        """


class Agent(Protocol):
    """A loaded policy in a form that can be pickled and sent to a worker."""

    @property
    def batching(self) -> Batching:
        """How its episodes may be batched."""

    def adapt(self, env: Env) -> Env:
        """Puts an environment behind the wrappers that the policy was trained behind."""

    def check(self, spaces: Spaces) -> list[str]:
        """Raises InputError if the policy cannot act in these spaces. Returns lesser misfits."""

    def build(self, spaces: Spaces) -> Policy:
        """Returns the running policy, for spaces that passed `check`."""


@dataclass(frozen=True)
class Step:
    """One step of an episode, as the environment gave it.

    Attributes:
        observation: What the action answered.
        action: What the environment was given.
        reward: What it paid.
        next_observation: What followed.
        terminated: Whether the episode came to its end.
        truncated: Whether it was cut short.
        info: The step's info.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class Metric(Protocol):
    """Folds one episode's steps into named values. Each episode gets its own instance."""

    def update(self, step: Step, /) -> None:
        """Takes the next step."""

    def result(self) -> float | Mapping[str, float] | None:
        """Returns the episode's value, several by name, or None if it has none."""
