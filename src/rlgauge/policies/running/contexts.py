"""The context of an episode that is not being played: a logged one, or the sample of a trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from rlgauge.core.errors import InputError
from rlgauge.policies.networks.distributions import Array


@dataclass
class StoredContext:
    """A `Context` whose reward, info and legal actions are set from outside at each step."""

    seed: int
    episode: int
    reward: float = 0.0
    legal: Array | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    agent: Any = None
    may_mask: bool = True

    def mask(self) -> Array | None:
        """Returns the legal actions."""
        return self.legal

    def keep_history(self) -> NoReturn:
        """Refuses, since there is no environment."""
        raise InputError("A policy that asks for `history` or `env` cannot be judged from a log.")

    copy_env = keep_history
