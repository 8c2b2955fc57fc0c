"""What loading a policy yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlgauge.core.protocols import Agent, Spaces
from rlgauge.core.records import Reproducibility, RunWarning
from rlgauge.policies.held import Held
from rlgauge.policies.network import Normalizer


@dataclass(frozen=True)
class TrainingEnv:
    """The environment that a checkpoint names.

    Attributes:
        id: Its id, or the name of its class.
        kwargs: Its arguments, which RLlib calls the env config.
        creator: The class or function that takes that config, if the checkpoint holds one.
        sha256: The hash of the file that holds the creator.
    """

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    creator: Any = None
    sha256: str | None = None


@dataclass(frozen=True)
class LoadedPolicy:
    """An agent, and what is known about it.

    Attributes:
        agent: The policy itself.
        identity: All that its actions depend on, in JSON. This is what is hashed.
        name: Its name, unless the user gives one.
        source: Where it came from, for the record.
        path: Its file or folder, if it is one.
        reproducibility: What is known about its actions.
        device: Where it runs.
        width: The rows of each call, if that number is fixed.
        uses: The options for only some kinds of policy that have an effect on it.
        foreign_adapter: Whether its adapter holds code that we know nothing about.
        normalizers: The frozen statistics in it.
        files: The paths of its side files by their roles, for the record.
        env: The environment that it was trained on.
        spaces: Those that it records itself, for where there is no environment to ask.
        likelihood: The user's object, if it has a `log_prob(observations, actions)`.
        warnings: Doubts about whether it is whole.
    """

    agent: Agent
    identity: Mapping[str, Any]
    name: str = ""
    source: str = ""
    path: Path | None = None
    reproducibility: Reproducibility = "reproducible"
    device: str = "cpu"
    width: int | None = None
    uses: frozenset[str] = frozenset()
    foreign_adapter: bool = False
    normalizers: tuple[Normalizer, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    env: TrainingEnv | None = None
    spaces: Spaces | None = None
    likelihood: Held | None = None
    warnings: tuple[RunWarning, ...] = ()
