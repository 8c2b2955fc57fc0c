"""What most agents share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Agent, Env, Policy, Spaces
from rlgauge.core.records import RunWarning


class BareAgent:
    """An agent with no adapter, which fits wherever its policy can be built."""

    def adapt(self, env: Env) -> Env:
        """Returns the environment as it is."""
        return env

    def check(self, spaces: Spaces) -> list[RunWarning]:
        """Builds the policy, and returns the doubts that this raised."""
        return list(getattr(self.build(spaces), "doubts", ()))

    def build(self, spaces: Spaces) -> Policy:
        """Returns the running policy."""
        raise NotImplementedError


@dataclass(frozen=True)
class Adapted:
    """An agent whose adapter starts with some wrappers, innermost first."""

    agent: Agent
    wrappers: tuple[Callable[[Env], Env], ...]

    @property
    def tells_agents_apart(self) -> bool:
        """Whether its policy depends on which agent of a game it plays."""
        return getattr(self.agent, "tells_agents_apart", False)

    def adapt(self, env: Env) -> Env:
        """Puts the environment behind these wrappers, and then behind the agent's own."""
        for wrapper in self.wrappers:
            env = wrapper(env)
            if not hasattr(env, "step"):
                raise InputError(f"The wrapper {wrapper} must return the wrapped environment.")
        return self.agent.adapt(env)

    def check(self, spaces: Spaces) -> list[RunWarning]:
        """Asks the agent."""
        return self.agent.check(spaces)

    def build(self, spaces: Spaces) -> Policy:
        """Asks the agent."""
        return self.agent.build(spaces)


def entered(policy: Any) -> AbstractContextManager[Any]:
    """Returns the context in which a policy acts."""
    return policy if isinstance(policy, AbstractContextManager) else nullcontext()
