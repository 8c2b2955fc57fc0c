"""What most agents and running policies share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rlgauge.core.interfaces.agents import FitContext, FittedAgent
from rlgauge.core.interfaces.protocols import Env, Policy, Spaces


class BareAgent:
    """An agent that brings no wrappers."""

    def adapt(self, env: Env) -> Env:
        """Returns the environment as it is."""
        return env

    def fit(self, context: FitContext) -> FittedAgent:
        """Settles how it acts in an environment."""
        raise NotImplementedError

    def build(self, spaces: Spaces) -> Policy:
        """Returns the running policy."""
        raise NotImplementedError


def entered(policy: object) -> AbstractContextManager[Any]:
    """Returns the context in which a policy acts."""
    return policy if isinstance(policy, AbstractContextManager) else nullcontext()
