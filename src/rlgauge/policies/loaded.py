"""What loading a policy yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlgauge.core.protocols import Agent
from rlgauge.core.records import RunWarning


@dataclass(frozen=True)
class TrainingEnv:
    """The environment that a checkpoint's side files name."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadedPolicy:
    """An agent, and what is known about it.

    Attributes:
        agent: The policy itself.
        name: Its name, unless the user gives one.
        source: Where it came from, for the record.
        identity: All that its actions depend on, in JSON. This is what is hashed.
        foreign_adapter: Whether its adapter holds code that we know nothing about.
        files: The paths of its side files by their roles, for the record.
        env: The environment that it was trained on.
        warnings: Doubts about whether it is whole.
    """

    agent: Agent
    name: str
    source: str
    identity: Mapping[str, Any]
    foreign_adapter: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    env: TrainingEnv | None = None
    warnings: tuple[RunWarning, ...] = ()
